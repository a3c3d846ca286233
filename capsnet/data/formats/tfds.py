"""Image datasets from TensorFlow Datasets, which is an optional extra."""

import importlib.util
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from capsnet.backend.startup import import_tensorflow
from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io.columns import find_group_column, infer_label_key
from capsnet.data.io.extras import import_extra
from capsnet.data.io.files import SPLIT_WORDS
from capsnet.data.io.tf_data import disable_autotune
from capsnet.data.raw import RawDataset, RawExample, RawStream
from capsnet.errors import UserError
from capsnet.utils import progress

PREFIX = "tfds:"


def read_tfds(name: str, options: ReaderOptions, has_labels: bool = True) -> RawDataset:
    """Read the dataset `name`, preparing it first if need be. `has_labels=False` ignores labels."""
    import_tensorflow("TensorFlow Datasets")
    tfds = import_extra("tensorflow_datasets", "tfds", options.dataset)
    builder = _prepare_builder(tfds, name, options)
    features, supervised = builder.info.features, builder.info.supervised_keys or ()
    supervised = [key for key in supervised[:2] if isinstance(key, str) and key in features]
    image_key = _find_feature(features, tfds.features.Image, ["image", *supervised[:1]])
    if image_key is None:
        raise UserError(f"'{name}' has no single image feature. It has: {', '.join(features)}.")
    group_index = find_group_column(list(features), options)
    group_key = None if group_index is None else list(features)[group_index]
    label_key = _select_label_key(tfds, features, supervised, name, options) if has_labels else None

    def iter_examples(split: str) -> Iterator[RawExample]:
        # The images stay encoded, so that they are decoded and resized like all others.
        examples = builder.as_dataset(split=split, decoders={image_key: tfds.decode.SkipDecoding()})
        for number, example in enumerate(tfds.as_numpy(disable_autotune(examples)), 1):
            label = _parse_label(example[label_key]) if label_key else None
            group = np.asarray(example[group_key]).tolist() if group_key else None
            yield RawExample(f"image {number} of {name}", example[image_key], label, group)

    # Mock data lists no splits, and accepts any name.
    sizes = {str(split): info.num_examples for split, info in builder.info.splits.items()}
    streams = {
        SPLIT_WORDS.get(split, split): RawStream(
            f"{builder.data_dir} ({split})",
            partial(iter_examples, split),
            f"{builder.info.full_name} {size} {label_key} {group_key}",
            size or None,
        )
        for split, size in (sizes or {"train": 0}).items()
        if split in SPLIT_WORDS or "train" not in sizes
    }
    return RawDataset(streams, getattr(features[label_key], "names", None) if label_key else None)


def _prepare_builder(tfds: Any, name: str, options: ReaderOptions) -> Any:
    builder = None
    try:
        builder = tfds.builder(name, data_dir=options.tfds_data_dir)
        if not builder.is_prepared():
            _check_can_prepare(builder, name)
            progress.log_info(f"TensorFlow Datasets is preparing {name} in {builder.data_dir}.")
            builder.download_and_prepare()
    except UserError:
        raise
    except Exception as error:  # each builder raises its own types
        lines = [line.strip() for line in str(error).splitlines() if not line.startswith("\t- ")]
        cause = " ".join(filter(None, lines))[:600]
        if getattr(builder, "MANUAL_DOWNLOAD_INSTRUCTIONS", None):
            cause = f"it needs manually prepared files. {cause}"
        raise UserError(f"TensorFlow Datasets cannot provide '{name}': {cause}") from error
    return builder


def _check_can_prepare(builder: Any, name: str) -> None:
    """Fail before a download of up to 46 GB that could not be used."""
    if builder.name == "lsun" and not importlib.util.find_spec("tensorflow_io"):
        raise UserError(
            f"Preparing {name} needs tensorflow_io, which is not installed. Export LSUN as image "
            "files and give that directory as --dataset, or copy a prepared dataset to "
            f"{builder.data_dir}."
        )


def _find_feature(features: Any, kind: type, preferred: list[str]) -> str | None:
    keys = [key for key in features if isinstance(features[key], kind)]
    return next((key for key in preferred if key in keys), keys[0] if len(keys) == 1 else None)


def _select_label_key(
    tfds: Any, features: Any, supervised: list[str], name: str, options: ReaderOptions
) -> str | None:
    """Return the key of `--label_column`, the supervised target, or the only class feature."""
    if options.is_legacy:
        return _find_feature(features, tfds.features.ClassLabel, ["label"])

    def is_label(feature: Any) -> bool:
        is_sequence = isinstance(feature, tfds.features.Sequence)
        element = feature.feature if is_sequence else feature
        is_tensor = isinstance(element, tfds.features.Tensor) and element.shape == ()
        return is_tensor and np.dtype(element.np_dtype).kind != "f"

    keys = [key for key in features if is_label(features[key])]
    if not options.label_column and len(supervised) == 2 and supervised[0] != supervised[1]:
        if supervised[1] not in keys:
            raise UserError(
                f"The target of '{name}', '{supervised[1]}', is not a class. Give --label_column "
                f"one of: {', '.join([*keys, 'none'])}."
            )
        return supervised[1]
    classes = [key for key in keys if hasattr(features[key], "names")]
    if len(classes) == 1 and not options.label_column:
        return classes[0]
    return infer_label_key(keys, f"'{name}'", options)


def _parse_label(value: Any) -> Any:
    if np.ndim(value):
        return [_parse_label(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return int(value) if value >= 0 else None  # -1 marks a test label that is withheld
