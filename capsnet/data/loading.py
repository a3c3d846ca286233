"""Reading a dataset, given its name or path."""

import dataclasses
import glob
import os
from typing import Any

from capsnet.config.options.data import DataOptions
from capsnet.config.schema import Config
from capsnet.data import legacy
from capsnet.data.assembly.dataset import assemble_dataset
from capsnet.data.catalog import DATASETS, find_dataset_name
from capsnet.data.dataset import Dataset
from capsnet.data.derived import (
    DERIVATIONS,
    derive_dataset,
    parse_derived_name,
    replace_test_split,
    resize_dataset,
)
from capsnet.data.discovery import discover_at_path, discover_by_name
from capsnet.data.formats import norb, tfds
from capsnet.data.registry import read_registered_dataset
from capsnet.data.spec import DatasetSpec
from capsnet.data.splits.by_index import sample_training_split
from capsnet.data.splits.policy import apply_splits, complete_splits
from capsnet.errors import UserError, create_unknown_name_error
from capsnet.utils import progress
from capsnet.utils.shapes import ImageShape


def load(dataset: str | os.PathLike[str], **settings: Any) -> Dataset:
    """Load a dataset with the train, valid and test splits that a new run would have.

    Args:
        dataset: A name or a path, as for `--dataset`.
        **settings: Other settings of `Config`, such as `image_size` or `folds`.
    """
    options = select_data_options(Config(dataset=dataset, **settings))
    return apply_derivations(complete_splits(read_source(options), options), options)


def select_data_options(config: Config) -> DataOptions:
    """Return the data options of `config`, with the defaults of its dataset."""
    defaults = get_dataset_defaults(normalize_dataset_name(config.dataset))
    return config.replace(**defaults | config.explicit_values).select(DataOptions)


def read_dataset(options: DataOptions, shape: ImageShape | None = None) -> Dataset:
    """Read a dataset's splits as they are stored. A derived dataset has all three.

    Args:
        options: The dataset, and how to read it.
        shape: The shape of the images. Default: from `options` and the data.
    """
    if not list_derivations(options.dataset):
        return read_source(options, shape)
    source = read_source(options)
    if options.is_legacy:
        base = apply_splits(source, legacy.assign_legacy_splits(source), options)
    else:
        base = complete_splits(source, options)
    derived = apply_derivations(base, options)
    if shape and shape != derived.stored_shape:
        return resize_dataset(derived, shape, _resolve_options(options).resize)
    return derived


def get_dataset_defaults(dataset: str) -> dict[str, Any]:
    """Return the settings that the normalized `--dataset` value `dataset` has as defaults."""
    spec = DATASETS.get(dataset)
    defaults = dict(spec.defaults if spec else {})
    if derived := parse_derived_name(spec.derived_from or "" if spec else dataset):
        defaults |= DERIVATIONS[derived[0]].defaults
    return defaults


def normalize_dataset_name(dataset: str) -> str:
    """Return the `--dataset` value `dataset` in the catalog's spelling, or as an absolute path."""
    if derived := parse_derived_name(dataset):
        return f"{derived[0]}:{normalize_dataset_name(derived[1])}"
    if dataset.startswith(tfds.PREFIX):
        return dataset
    return find_dataset_name(dataset) or _to_absolute_path(dataset)


def list_derivations(dataset: str) -> list[tuple[str, str, str | None]]:
    """Return (derivation, base, `tested_on`) for each step that derives `dataset`, last first."""
    spec = DATASETS.get(find_dataset_name(dataset) or "")
    if derived := parse_derived_name(spec.derived_from or "" if spec else dataset):
        return [(*derived, spec.tested_on if spec else None), *list_derivations(derived[1])]
    return []


def apply_derivations(base: Dataset, options: DataOptions) -> Dataset:
    """Derive `options.dataset` from `base`: the result of `read_source`, with all its splits."""
    for derivation, _, tested_on in reversed(list_derivations(options.dataset)):
        base = derive_dataset(derivation, base)
        if tested_on:
            other = dataclasses.replace(options, dataset=tested_on, class_names=None)
            base = replace_test_split(base, read_source(other, base.stored_shape).splits["test"])
    return base


def read_source(options: DataOptions, shape: ImageShape | None = None) -> Dataset:
    """Like `read_dataset`, but a derived dataset gives the stored splits of its base."""
    derivations = list_derivations(options.dataset)
    requested = derivations[-1][1] if derivations else options.dataset
    options = _resolve_options(dataclasses.replace(options, dataset=requested))
    if options.dataset in DATASETS:
        if os.path.exists(requested):
            progress.log_info(
                f"'{requested}' is a built-in dataset. For the local one, give ./{requested}"
            )
        return _read_by_name(options.dataset, DATASETS[options.dataset], options, shape)
    if options.dataset.startswith(tfds.PREFIX):
        raw = tfds.read_tfds(options.dataset.removeprefix(tfds.PREFIX), options)
        return dataclasses.replace(assemble_dataset(raw, options, shape), is_benchmark=True)

    path = os.path.expanduser(requested)
    if not os.path.exists(path) and not glob.glob(path):
        in_data_dir = os.path.join(options.data_dir, requested)
        hint = f" Did you mean {in_data_dir}?" if os.path.exists(in_data_dir) else ""
        if hint or os.sep in requested or "." in requested:
            raise UserError(f"The dataset {requested} does not exist.{hint}")
        raise create_unknown_name_error("dataset", requested, DATASETS)
    return assemble_dataset(discover_at_path(path, options).read_files(options), options, shape)


def _resolve_options(options: DataOptions) -> DataOptions:
    """Apply the dataset's defaults, and make its paths absolute."""
    dataset = normalize_dataset_name(options.dataset)
    defaults = get_dataset_defaults(dataset)
    unset = {name: defaults[name] for name in defaults if getattr(options, name, False) is None}
    data_dir = _to_absolute_path(options.data_dir)
    return dataclasses.replace(options, **unset, dataset=dataset, data_dir=data_dir)


def _to_absolute_path(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _read_by_name(
    name: str, spec: DatasetSpec, options: DataOptions, shape: ImageShape | None
) -> Dataset:
    if spec.loader:
        return assemble_dataset(read_registered_dataset(name, spec), options, shape)
    if spec.tfds:
        raw = tfds.read_tfds(spec.tfds, options, has_labels=False)
        return dataclasses.replace(assemble_dataset(raw, options, shape), is_benchmark=True)

    discovered = discover_by_name(name, spec, options)
    if spec.novel_angle:
        raw = norb.read_novel_views(discovered.files, spec.novel_angle)
    else:
        raw = discovered.read_files(options)
    raw = dataclasses.replace(
        raw,
        class_names=spec.class_names or raw.class_names,
        validates_on_tail=raw.validates_on_tail or bool(spec.sizes),
    )
    dataset = dataclasses.replace(assemble_dataset(raw, options, shape), is_benchmark=True)
    for split in spec.splits if spec.downloads else ():
        if split not in dataset.splits:
            raise UserError(
                f"The {split} files of {name} are missing from {discovered.files[0].origin}. "
                "Add them, or move the others away to download it again."
            )
        size, expected_size = len(dataset.splits[split]), spec.sizes.get(split)
        if expected_size not in (None, size) and not options.is_legacy:
            progress.log_warning(f"The {split} split has {size:,} images, not {expected_size:,}.")
    if spec.train_sample_size:
        return sample_training_split(dataset, spec.train_sample_size)
    return dataset
