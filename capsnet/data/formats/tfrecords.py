"""TFRecords of raw or encoded images, sharded or gzipped."""

import contextlib
import itertools
import math
import re
import string
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from capsnet.backend.startup import import_tensorflow
from capsnet.config.options.reader import ReaderOptions
from capsnet.data.images.layout import infer_flat_shape
from capsnet.data.io.columns import find_group_column, infer_label_key
from capsnet.data.io.files import (
    DatasetFile,
    compute_file_fingerprint,
    detect_compression,
    group_by_split,
)
from capsnet.data.io.tf_data import disable_autotune
from capsnet.data.raw import RawDataset, RawExample, RawStream
from capsnet.errors import UserError
from capsnet.utils.shapes import ImageShape, format_shape
from capsnet.utils.text import format_truncated_list

_SHARD = re.compile(r"-(\d{5})-of-(\d{5})")
_NAME = re.compile(rf"(\.(tfrecords?|tfrec|record)(-\d+)?|{_SHARD.pattern})(\.gz)?$")
# The CapsNet authors write every shift of a digit, by up to this many pixels, consecutively.
_SHIFTED_MNIST = re.compile(r"(?P<multi>multi)?[a-z_]+_(?P<shift>\d+)shifted_mnist\.")
_IMAGE_KEYS = ("merged_raw", "image_raw", "image", "image/encoded")
_LABEL_KEYS = ("label", "image/class/label", "class", "target")
_ENCODED_SIGNATURES = (
    *(b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff\xe0", b"\xff\xd8\xff\xe1", b"\xff\xd8\xff\xdb"),
)
_SAMPLE_PER_FILE = 50


def select_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Select the record files and shards."""
    return [
        file
        for file in files
        if ("rec" in file.name or "-of-" in file.name) and _NAME.search(file.name)
    ]


def read_files(files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
    """Read `files` as streams. One shard stands for all of its set."""
    settings = ascii((options.row_shape, options.label_column, options.group_column))
    streams = {
        split: RawStream(
            shards[0],
            partial(_iter_examples, shards, options),
            f"{compute_file_fingerprint(shards)} {settings}",
            sample=partial(
                _iter_examples, shards[:: 1 + len(shards) // 8], options, _SAMPLE_PER_FILE
            ),
        )
        for split, shards in group_by_split(_add_missing_shards(files)).items()
    }
    is_mnist = all(_SHIFTED_MNIST.match(file.name) for file in files)
    return RawDataset(streams, class_count=len(string.digits) if is_mnist else None)


def _add_missing_shards(files: list[DatasetFile]) -> list[DatasetFile]:
    complete: dict[str, DatasetFile] = {}
    for file in files:
        shard = _SHARD.search(file.name)
        if file.path in complete or not shard:
            complete[file.path] = file
            continue
        set_key = _SHARD.sub("", file.name), shard[2]
        shards = [
            other
            for other in file.list_siblings()
            if (match := _SHARD.search(other.name))
            and (_SHARD.sub("", other.name), match[2]) == set_key
        ]
        if len(shards) < int(shard[2]):
            raise UserError(f"{file} is one of {int(shard[2])} shards, but {len(shards)} are here.")
        complete |= {other.path: other for other in shards}
    return list(complete.values())


def _iter_examples(
    files: list[DatasetFile], options: ReaderOptions, max_per_file: int | None = None
) -> Iterator[RawExample]:
    row_shape = options.row_shape
    for file in files:
        name, shifted = str(file), _SHIFTED_MNIST.match(file.name)
        scope = file.split
        for index, features in enumerate(itertools.islice(_iter_records(file), max_per_file)):
            location = f"record {index + 1} of {name}"
            image = _get_image(features, row_shape, location)
            if index == 0:
                label_keys, group_key = _select_keys(features, file, options)
            labels = [value for key in label_keys for value in _get_values(features, key)]
            label = [_parse_label(value, location) for value in labels]
            if group_key:
                group = next(iter(_get_values(features, group_key)), None)
            else:
                source = _infer_source(features, index, shifted)
                group = None if source is None else f"{scope} {label[:1]} {source}"
            has_label = any(key in features for key in label_keys)
            yield RawExample(location, image, label if has_label else None, group)


def _iter_records(file: DatasetFile) -> Iterator[Any]:
    tf = import_tensorflow("TFRecords")
    from google.protobuf.message import DecodeError

    records = tf.data.TFRecordDataset(file.path, "GZIP" if detect_compression(file) else "")
    try:
        for batch in disable_autotune(records.batch(64)).as_numpy_iterator():
            for record in batch:
                yield tf.train.Example.FromString(record).features.feature
    except (tf.errors.OpError, DecodeError) as error:
        raise UserError(f"{file} is truncated, corrupt or not a TFRecord file.") from error


def _get_values(features: Any, *keys: str) -> list[Any]:
    """Return the values of the first of `keys` that is in `features`."""
    for key in keys:
        if key in features and (kind := features[key].WhichOneof("kind")):
            return list(getattr(features[key], kind).value)
    return []


def _select_keys(
    features: Any, file: DatasetFile, options: ReaderOptions
) -> tuple[list[str], str | None]:
    """Return the keys of the labels, and that of the group."""
    keys = [key for key in sorted(features) if key not in _IMAGE_KEYS]
    index = find_group_column(keys, options)
    group_key = None if index is None else keys.pop(index)
    if options.is_legacy or not options.label_column:
        if "label_1" in keys:  # MultiMNIST
            return ["label_1", "label_2"], group_key
        standard = [key for key in _LABEL_KEYS if key in keys]
        if standard or options.is_legacy:
            return standard[:1], group_key
    label_key = infer_label_key(keys, file, options)
    return [label_key] if label_key else [], group_key


def _parse_label(value: Any, location: str) -> int | str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not float(value).is_integer():
        raise UserError(f"{location} has the label {value:g}, which is no integer or name.")
    return int(value)


def _infer_source(features: Any, index: int, shifted: re.Match[str] | None) -> object:
    """Return the digit or toy that a record of the CapsNet authors is a version of."""
    if shifted and not shifted["multi"]:
        return index // (2 * int(shifted["shift"]) + 1) ** 2
    if shifted:  # the first digit, which is the same at any shift apart from its zeros
        with contextlib.suppress(IndexError):
            return _get_values(features, "image_raw_1")[0].replace(b"\0", b"").hex()
    meta = _get_values(features, "meta")
    return meta[0] if len(meta) == 4 else None  # NORB's instance


def _get_image(features: Any, row_shape: ImageShape | None, location: str) -> bytes | np.ndarray:
    values = _get_values(features, *_IMAGE_KEYS)
    if not values or not isinstance(values[0], bytes):
        raise UserError(
            f"{location} has no image bytes under {', '.join(_IMAGE_KEYS)}. "
            f"Its keys are {format_truncated_list(sorted(features), 8)}."
        )
    data = values[0]
    if "image/encoded" in features or data.startswith(_ENCODED_SIGNATURES):
        return data

    height, width = _get_values(features, "height", "rows"), _get_values(features, "width", "cols")
    shape = row_shape or infer_flat_shape(len(data), None)
    if height and width:  # the stored size takes precedence
        area = max(1, height[0] * width[0])
        depth = _get_values(features, "depth", "channels") or [max(1, len(data) // area)]
        shape = (height[0], width[0], depth[0])
    if shape is None:
        raise UserError(
            f"{location} has {len(data):,} bytes of pixels and no size. Give --record_shape HxWxC."
        )
    if math.prod(shape) != len(data):
        square = infer_flat_shape(len(data), None)
        raise UserError(
            f"{location} has {len(data):,} bytes of pixels"
            + (f", as for {format_shape(square)}" if square else "")
            + f", but {format_shape(shape)} needs {math.prod(shape):,}."
        )
    image = np.frombuffer(data, np.uint8)
    if "meta" in features and shape[2] == 2:  # NORB's two cameras are planar
        return image.reshape(2, *shape[:2]).transpose(1, 2, 0)
    return image.reshape(shape)
