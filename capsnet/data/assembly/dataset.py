"""Assembling a `Dataset` from a reader's result."""

import dataclasses
import re
from typing import Any

import numpy as np

from capsnet.config.options.data import DataOptions, parse_class_names, parse_value_range
from capsnet.data.assembly.arrays import load_arrays
from capsnet.data.assembly.loaded import LoadedSplit, LoadedSplits
from capsnet.data.assembly.scenes import PATCH_SETTINGS, load_scene
from capsnet.data.assembly.streams import load_streams
from capsnet.data.dataset import Dataset, Split
from capsnet.data.image_cache import DiskImages
from capsnet.data.images.resizing import is_signal_shape
from capsnet.data.images.values import ValueRange, fit_value_range
from capsnet.data.keys import NO_GROUP, hash_groups
from capsnet.data.labels import EncodedLabels, encode_labels, get_class_key, rename_classes
from capsnet.data.layouts.file_names import extract_with_pattern
from capsnet.data.raw import RawArrays, RawDataset, RawScene
from capsnet.errors import UserError
from capsnet.utils import progress
from capsnet.utils.shapes import ImageShape

_SPLIT_ORDER = ["train", "valid", "test"]
_MIN_RANGE_OVERLAP = 0.001


def assemble_dataset(
    raw: RawDataset, options: DataOptions, shape: ImageShape | None = None
) -> Dataset:
    """Convert `raw` to a `Dataset` whose images have `shape`, or else the shape of `options`."""
    names = sorted(raw.splits, key=lambda name: [*_SPLIT_ORDER, name].index(name))
    ordered: dict[str, Any] = {name: raw.splits[name] for name in names}
    first = ordered[names[0]]
    if isinstance(first, RawScene):
        loaded = load_scene(first, options, shape)
    elif isinstance(first, RawArrays):
        loaded = load_arrays(ordered, options, shape)
    else:
        loaded = load_streams(ordered, options, shape)

    encoded = _encode_split_labels(raw, loaded.splits, options)
    splits = {}
    for name, (images, _, keys) in loaded.splits.items():
        labels = encoded.labels.get(name, np.zeros((images.shape[0], 0), np.int32))
        if encoded.labels and name not in encoded.labels:
            progress.log_warning(f"{ordered[name].origin} has no labels, so it is not used.")
            name = f"unlabelled {name}"
        is_streamed = isinstance(images, DiskImages)
        splits[name] = Split(images, labels, len(encoded.class_names), is_streamed, None, keys)

    class_names = encoded.class_names
    has_numbers = class_names and not encoded.has_names
    if options.class_names:
        class_names = rename_classes(class_names, parse_class_names(options.class_names))
        has_numbers = True
    return Dataset(
        _resolve_groups(splits, options),
        class_names,
        loaded.stored_shape,
        label_numbers=tuple(int(get_class_key(name)) for name in encoded.class_names)
        if has_numbers
        else None,
        value_range=_resolve_value_range(loaded, options),
        is_multilabel=encoded.is_multilabel,
        is_signal=is_signal_shape(loaded.stored_shape) and not options.is_legacy,
        is_patch=isinstance(first, RawScene),
        validates_on_tail=raw.validates_on_tail,
        default_settings=PATCH_SETTINGS[options.patch_split] if isinstance(first, RawScene) else {},
    )


def _encode_split_labels(
    raw: RawDataset, splits: dict[str, LoadedSplit], options: DataOptions
) -> EncodedLabels:
    stored = {name: split.labels for name, split in splits.items() if split.labels is not None}
    if not stored or options.ignores_labels:
        return EncodedLabels({}, ())
    first_name = next(iter(splits))
    origin = raw.splits[first_name].origin
    if first_name not in stored:
        raise UserError(f"{origin} has no labels, though the {next(iter(stored))} split has.")
    return encode_labels(stored, origin, raw.class_names, raw.class_count, options.is_legacy)


def _resolve_value_range(loaded: LoadedSplits, options: DataOptions) -> ValueRange | None:
    if not options.value_range:
        return loaded.value_range
    min_value, max_value = parse_value_range(options.value_range)
    images = next(iter(loaded.splits.values())).images
    low, high = fit_value_range(images)
    if min(high, max_value) - max(low, min_value) < _MIN_RANGE_OVERLAP * (max_value - min_value):
        raise UserError(
            f"With --value_range {options.value_range} every image would be blank: "
            f"the values of {options.dataset} run from {low:g} to {high:g}."
        )
    return min_value, max_value


def _resolve_groups(splits: dict[str, Split], options: DataOptions) -> dict[str, Split]:
    """Apply `--group_pattern` and `--group_column` to the groups that the reader inferred."""

    def replace_groups(split: Split, groups: np.ndarray) -> Split:
        return dataclasses.replace(split, stored_keys=split.keys._replace(groups=groups))

    if options.group_pattern:
        pattern = re.compile(options.group_pattern)
        return {
            name: replace_groups(
                split, hash_groups(extract_with_pattern(pattern, split.ids, "--group_pattern"))
            )
            for name, split in splits.items()
        }
    first = next(iter(splits.values()))
    has_groups = any((split.keys.groups != NO_GROUP).any() for split in splits.values())
    if options.group_column and not options.ignores_groups:
        if not has_groups:
            raise UserError(f"{options.dataset} has no group column '{options.group_column}'.")
        return splits
    if not has_groups:
        return splits
    if not options.ignores_groups:
        if not _are_groups_classes(first):
            return splits
        progress.log_warning(
            "Each class is within one patient or source, so its examples are split individually."
        )
    return {
        name: replace_groups(split, np.full(len(split), NO_GROUP, np.uint64))
        for name, split in splits.items()
    }


def _are_groups_classes(split: Split) -> bool:
    """Return whether no class has two groups, as when the task is to identify the subject."""
    if (split.keys.groups == NO_GROUP).any():
        return False
    labels = split.labels[:, 0] if split.labels.size else np.zeros(len(split), int)
    _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return bool((split.keys.groups == split.keys.groups[first_indices][inverse]).all())
