"""The data on which a run is evaluated: its own test split, or another dataset's."""

import dataclasses
import os
from typing import Any

import numpy as np

from capsnet.config.options.data import DataOptions
from capsnet.data.dataset import Dataset, Images, Split
from capsnet.data.images.values import (
    ValueRange,
    get_display_range,
    infer_nominal_range,
    rescale_values,
)
from capsnet.data.info import NO_LABEL, UINT8_RANGE, DatasetInfo
from capsnet.data.keys import match_hashes
from capsnet.data.labels import get_class_key
from capsnet.data.loading import list_derivations, normalize_dataset_name, read_dataset
from capsnet.errors import DatasetChangedError, UserError
from capsnet.inference.saved_run import SavedRun
from capsnet.runs.datasets import SplitsNotRecordedError, load_example_hashes, restore_run_dataset
from capsnet.utils import progress
from capsnet.utils.shapes import format_shape
from capsnet.utils.text import format_truncated_list

# They describe the run's own data, so another dataset does not inherit them.
_DATASET_SPECIFIC_SETTINGS = (
    *("class_names", "value_range", "group_column", "group_pattern", "label_pattern"),
    *("folds", "fold", "val_fraction", "test_fraction"),
)


@dataclasses.dataclass(frozen=True)
class _RescaledImages:
    """A view of `images` with `source` mapped to `target`, as `dtype`."""

    images: Images
    source: ValueRange
    target: ValueRange
    dtype: str

    @property
    def shape(self) -> tuple[int, ...]:
        return self.images.shape

    def __getitem__(self, indices: Any) -> np.ndarray:
        return rescale_values(self.images[indices], self.source, self.target, self.dtype)


def load_training_dataset(saved: SavedRun) -> Dataset:
    """Return all the splits of the data that `saved` was trained on."""
    config = saved.metadata.config if saved.has_other_dataset else saved.config
    is_path = os.path.isabs(normalize_dataset_name(config.dataset))
    if saved.is_packed and is_path and not os.path.isabs(config.dataset):
        raise UserError(
            f"A packed file does not store where its data, '{config.dataset}', is. "
            "Give the path as --dataset."
        )
    try:
        return restore_run_dataset(saved.metadata, config.select(DataOptions))
    except DatasetChangedError as error:
        raise UserError(
            f"{error} Its test split may therefore hold training images. "
            "To use it anyway, give both --run and --dataset."
        ) from error


def load_test_split(saved: SavedRun) -> tuple[Split, bool]:
    """Return the split to evaluate `saved` on, and whether it is the run's own test split.

    Another dataset is converted to the run's shape, units and class indices.
    """
    if not saved.has_other_dataset:
        return load_training_dataset(saved).splits["test"], True

    stored, config, info = saved.metadata.config, saved.config, saved.metadata.dataset_info
    shape = info.image_shape
    if config.image_size not in (stored.image_size, format_shape(shape[:2])):
        raise UserError(
            f"The run takes {format_shape(shape[:2])} images, not {config.image_size}. "
            "Omit --image_size, and they are converted."
        )
    options = config.select(DataOptions)
    if own := _try_restore_own_dataset(saved, options):
        return own.splits["test"], True

    inherited = [n for n in _DATASET_SPECIFIC_SETTINGS if getattr(config, n) == getattr(stored, n)]
    defaults = {name: getattr(DataOptions, name) for name in inherited}
    dataset = read_dataset(dataclasses.replace(options, **defaults), shape)
    if dataset.stored_shape != shape:
        progress.log_info(
            f"Converted from {format_shape(dataset.stored_shape)} to {format_shape(shape)}."
        )
    name = next(name for name in ("test", "valid", *dataset.splits) if name in dataset.splits)
    if name != "test":
        progress.log_info(f"There is no test split, so all of '{name}' is evaluated.")
    split = dataset.splits[name]
    if (seen := load_example_hashes(saved.run)) and (
        count := match_hashes(split.keys, seen.trained).sum()
    ):
        progress.log_warning(f"The run was trained on {count:,} of these {len(split):,} images.")
    split = dataclasses.replace(split, images=_convert_units(split.images, dataset.info, info))
    return _match_classes(split, dataset, saved), False


def _try_restore_own_dataset(saved: SavedRun, options: DataOptions) -> Dataset | None:
    """Return the run's splits if `options.dataset` is the data that it was trained on."""
    metadata = saved.metadata
    if len(list_derivations(options.dataset)) != len(list_derivations(metadata.config.dataset)):
        return None
    try:
        with progress.use_display(progress.SilentDisplay()):
            return restore_run_dataset(metadata, options, metadata.dataset_info.image_shape)
    except SplitsNotRecordedError:
        raise
    except UserError:  # other data, or data that the run's own settings cannot read
        return None


def _convert_units(images: Images, source: DatasetInfo, target: DatasetInfo) -> Images:
    """Map between conventional scales, such as 0..255 and 0..1. Other units are kept."""
    scales = [
        UINT8_RANGE if info.dtype == "uint8" else infer_nominal_range(info.value_range)
        for info in (source, target)
    ]
    has_8_bits = "uint8" in (source.dtype, target.dtype)
    is_same_scale = source.dtype == target.dtype == "uint8" or (
        not has_8_bits and (None in scales or scales[0] == scales[1])
    )
    if is_same_scale or target.is_signal:
        return images
    source_range, target_range = (
        scale or get_display_range(info.value_range)
        for scale, info in zip(scales, (source, target), strict=True)
    )
    progress.log_info(
        "Values from {:g} to {:g} are mapped to the run's {:g} to {:g}.".format(
            *source_range, *target_range
        )
    )
    dtype = "uint8" if target.dtype == "uint8" else "float32"
    return _RescaledImages(images, source_range, target_range, dtype)


def _match_classes(split: Split, dataset: Dataset, saved: SavedRun) -> Split:
    """Relabel `split` by class name, or by number where the data has no names."""
    info, origin = saved.metadata.dataset_info, saved.config.dataset
    if not info.class_names:
        return split
    if not dataset.class_names:
        raise UserError(f"{origin} has no labels, so there is no accuracy to measure.")
    if dataset.is_multilabel and not info.is_multilabel:
        raise UserError(f"{origin} is multi-label, unlike the data that the run was trained on.")
    indices = {get_class_key(name): index for index, name in enumerate(info.class_names)}
    if not any(isinstance(key, int) for key in indices):
        numbers = saved.metadata.split_record.get("label_numbers")
        numbers = numbers or (range(len(indices)) if dataset.label_numbers else ())
        indices |= {number: index for index, number in enumerate(numbers)}

    used = [dataset.class_names[label] for label in np.flatnonzero(split.count_classes())]
    if unknown := [name for name in used if get_class_key(name) not in indices]:
        raise UserError(
            f"{origin} has classes that the run does not know: {format_truncated_list(unknown)}. "
            f"The run's are {format_truncated_list(info.class_names, 10)}."
        )
    lookup = [indices.get(get_class_key(name), NO_LABEL) for name in dataset.class_names]
    labels = np.array([*lookup, NO_LABEL], np.int32)[split.labels]  # NO_LABEL indexes the last
    return dataclasses.replace(split, labels=labels, class_count=len(info.class_names))
