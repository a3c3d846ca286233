"""The dataset of a run: splitting it for a new run, and restoring it for a stored one."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsnet.config.components import COMPONENT_SOURCES
from capsnet.config.options.data import DataOptions
from capsnet.data import legacy
from capsnet.data.catalog import DATASETS
from capsnet.data.dataset import Dataset
from capsnet.data.io.files import create_single_file
from capsnet.data.io.npy import load_numpy_file
from capsnet.data.keys import SeenExamples, list_hashes
from capsnet.data.loading import (
    apply_derivations,
    list_derivations,
    normalize_dataset_name,
    read_dataset,
    read_source,
)
from capsnet.data.splits.assignments import decode_assignments, encode_assignments
from capsnet.data.splits.leaks import count_duplicates_across_splits
from capsnet.data.splits.policy import apply_splits, assign_splits
from capsnet.errors import DatasetChangedError, UserError
from capsnet.runs.directory import RunDirectory
from capsnet.runs.metadata import RunMetadata
from capsnet.utils import atomic, progress
from capsnet.utils.shapes import ImageShape, format_shape

EXAMPLE_HASHES_NAME = "example_hashes.npz"
# Fingerprints of formats 1 and 2 have no prefix.
_FINGERPRINT_PREFIX = "3:"
_MAX_ANCESTORS = 20


class SplitsNotRecordedError(UserError):
    """The data is the run's own, but which examples it held out is unknown."""


class NewRunDataset(NamedTuple):
    """A dataset with train, valid and test splits, and what `RunMetadata` stores about it."""

    dataset: Dataset
    fingerprint: str
    split_record: Mapping[str, Any]


def create_run_dataset(options: DataOptions, parent: RunDirectory | None = None) -> NewRunDataset:
    """Read and split the dataset of a new run.

    Args:
        options: The dataset, and how to read and split it.
        parent: The run that it warm starts from. No example that it trained on is held out.
    """
    source = read_source(options)
    inherited = _load_parent_examples(parent, options, source) if parent else None
    assignments = assign_splits(source, options, inherited)
    base = apply_splits(source, assignments, options)
    seen = _list_seen_examples(base)
    dataset = dataclasses.replace(
        apply_derivations(base, options), seen_examples=seen.merge(inherited) if inherited else seen
    )
    record = {
        "assignments": encode_assignments(assignments),
        "duplicates_across_splits": count_duplicates_across_splits(source),
        "label_numbers": source.label_numbers and list(source.label_numbers),
        "protocol": dataset.protocol,
        "plugin": COMPONENT_SOURCES.get(("dataset", normalize_dataset_name(options.dataset))),
    }
    return NewRunDataset(dataset, _compute_fingerprint(source, options), record)


def restore_run_dataset(
    metadata: RunMetadata, options: DataOptions, shape: ImageShape | None = None
) -> Dataset:
    """Read the dataset of a stored run, with the splits that it was trained with.

    Args:
        metadata: The run's metadata.
        options: Where the data is now, and how to read it.
        shape: The shape to read the images at. Default: from `options` and the data.

    Raises:
        DatasetChangedError: If the data is not what the run was trained on.
    """
    if _is_legacy_run(metadata):
        stored = read_dataset(legacy.to_legacy_options(options), shape)
        return _restore_legacy_splits(stored, metadata, options)
    _check_dataset_is_registered(metadata, options)
    source = read_source(options, None if list_derivations(options.dataset) else shape)
    if _compute_fingerprint(source, options) != metadata.data_fingerprint:
        actual_shape = None if list_derivations(options.dataset) else _get_image_shape(source)
        raise _create_change_error(metadata, options, actual_shape)
    if "assignments" in metadata.split_record:
        assignments = decode_assignments(metadata.split_record["assignments"], source)
    elif metadata.config.init_from:  # a packed file has no record
        raise SplitsNotRecordedError(
            "The splits of a warm-started model are only in its run. Give that run."
        )
    else:
        with progress.use_display(progress.SilentDisplay()):
            assignments = assign_splits(source, metadata.config.select(DataOptions))
    base = apply_splits(source, assignments, metadata.config.select(DataOptions))
    dataset = apply_derivations(base, options)
    if dataset.class_names != metadata.dataset_info.class_names:
        raise _create_change_error(metadata, options, None)
    return dataclasses.replace(dataset, value_range=metadata.dataset_info.value_range)


def list_split_assignments(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield (id, split name) for each example. One that would leak has the split "excluded"."""
    for name, split in dataset.splits.items():
        yield from ((example_id, name) for example_id in split.ids)
    yield from ((example_id, "excluded") for example_id in dataset.excluded_ids)


def save_example_hashes(run: RunDirectory, dataset: Dataset) -> None:
    """Record what a new run trains and validates on, for the runs that warm start from it.

    It does nothing if `dataset` was restored, and not created.
    """
    if dataset.seen_examples is not None:
        with atomic.replace_file(run.path / EXAMPLE_HASHES_NAME) as path:
            np.savez(
                path,
                trained=dataset.seen_examples.trained,
                validated=dataset.seen_examples.validated,
            )


def load_example_hashes(run: RunDirectory) -> SeenExamples | None:
    """Return what `save_example_hashes` recorded in `run`, if it has such a file."""
    if not (path := run.path / EXAMPLE_HASHES_NAME).is_file():
        return None
    arrays = load_numpy_file(create_single_file(str(path)))
    if arrays.keys() != set(SeenExamples._fields):
        raise UserError(f"{path} is corrupt. Delete it.")
    return SeenExamples(**arrays)


def _is_legacy_run(metadata: RunMetadata) -> bool:
    return not metadata.data_fingerprint.startswith(_FINGERPRINT_PREFIX)


def _check_dataset_is_registered(metadata: RunMetadata, options: DataOptions) -> None:
    name, plugin = metadata.config.dataset, metadata.split_record.get("plugin")
    is_requested = os.path.basename(options.dataset) == name  # which may be resolved as a path
    if plugin and is_requested and name not in DATASETS:
        raise UserError(
            f"The run needs the dataset '{name}' of the plugin {plugin}. Give that plugin with "
            "--plugin, or import it first. For arrays that were in memory, pass them again."
        )


def _get_image_shape(dataset: Dataset) -> ImageShape:
    return next(iter(dataset.splits.values())).image_shape


def _compute_fingerprint(source: Dataset, options: DataOptions) -> str:
    derivations = [(name, tested_on) for name, _, tested_on in list_derivations(options.dataset)]
    contents = f"{source.compute_fingerprint()}{derivations}"
    return _FINGERPRINT_PREFIX + hashlib.sha256(contents.encode()).hexdigest()


def _create_change_error(
    metadata: RunMetadata, options: DataOptions, shape: ImageShape | None
) -> DatasetChangedError:
    expected = metadata.dataset_info.image_shape
    change = f"other images or labels than {options.dataset} now has"
    if shape not in (None, expected):
        sizes = format_shape(expected), format_shape(shape or ())
        change = f"{sizes[0]} images, but {options.dataset} has {sizes[1]}"
    return DatasetChangedError(f"The run was trained on {change}.")


def _restore_legacy_splits(stored: Dataset, metadata: RunMetadata, options: DataOptions) -> Dataset:
    is_same = legacy.compute_legacy_fingerprint(stored) == metadata.data_fingerprint
    if not (is_same and stored.class_names == metadata.dataset_info.class_names):
        raise _create_change_error(metadata, options, _get_image_shape(stored))
    if list_derivations(options.dataset):  # which were split before they were derived
        return stored
    return apply_splits(stored, legacy.assign_legacy_splits(stored), options)


def _list_seen_examples(dataset: Dataset) -> SeenExamples:
    return SeenExamples(*(list_hashes(dataset.splits[name].keys) for name in ("train", "valid")))


def _load_parent_examples(
    parent: RunDirectory, options: DataOptions, source: Dataset, depth: int = 0
) -> SeenExamples | None:
    """Return what `parent` and its ancestors have seen: from its record, or else from its data."""
    if seen := load_example_hashes(parent):
        return seen
    metadata = parent.read_metadata()
    if dataset := _recover_parent_dataset(parent, metadata, options):
        seen = _list_seen_examples(dataset)
    elif metadata.config.dataset == normalize_dataset_name(options.dataset) and not (
        {"valid", "test"} <= source.splits.keys()
    ):
        raise UserError(
            f"{options.dataset} has changed since {parent.path} was trained on it, and that run "
            "does not record its training images, so a drawn test split could include them. "
            "Restore the data, or put unseen images in valid and test directories."
        )
    else:
        progress.log_warning(
            f"The data of {parent.path} is not available, so it cannot be verified that it did "
            "not train on this run's validation and test images."
        )
    ancestor = RunDirectory(Path(metadata.config.init_from or ""))
    if metadata.config.init_from and ancestor.exists() and depth < _MAX_ANCESTORS:
        earlier = _load_parent_examples(ancestor, options, source, depth + 1)
        return seen.merge(earlier) if seen and earlier else seen or earlier
    return seen


def _recover_parent_dataset(
    parent: RunDirectory, metadata: RunMetadata, options: DataOptions
) -> Dataset | None:
    """Restore the splits of `parent` from its own dataset's location, or from the new run's."""
    own = dataclasses.replace(metadata.config.select(DataOptions), cache_dir=options.cache_dir)
    moved = dataclasses.replace(own, dataset=options.dataset, data_dir=options.data_dir)
    with progress.use_display(progress.SilentDisplay()):
        for candidate in dict.fromkeys([own, moved]):
            with contextlib.suppress(UserError):
                return restore_run_dataset(metadata, candidate)
            with contextlib.suppress(UserError, OSError):
                return _restore_without_new_files(parent, metadata, candidate)
    return None


def _restore_without_new_files(
    parent: RunDirectory, metadata: RunMetadata, options: DataOptions
) -> Dataset | None:
    """Restore a format 1 or 2 run's directory of images, as it was before files were added."""
    if not (_is_legacy_run(metadata) and os.path.isdir(options.dataset)):
        raise DatasetChangedError("Only a directory of images has a history.")
    stored = read_dataset(legacy.to_legacy_options(options), metadata.dataset_info.image_shape)
    trained_at = parent.config_path.stat().st_mtime
    statuses = {
        name: [os.stat(os.path.join(options.dataset, example_id)) for example_id in split.ids]
        for name, split in stored.splits.items()
    }
    # A copy may keep a file's mtime, and copying the whole directory renews every ctime.
    for attribute in ("st_ctime", "st_mtime"):
        splits = {
            name: split.subset(
                np.flatnonzero([getattr(s, attribute) <= trained_at for s in statuses[name]])
            )
            for name, split in stored.splits.items()
        }
        earlier = dataclasses.replace(stored, splits={n: s for n, s in splits.items() if len(s)})
        if legacy.compute_legacy_fingerprint(earlier) == metadata.data_fingerprint:
            return _restore_legacy_splits(earlier, metadata, options)
    raise DatasetChangedError("Files were changed or removed.")
