"""Datasets that users register from Python."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from capsnet.data.catalog import DATASETS, find_dataset_name
from capsnet.data.io.files import SPLIT_WORDS
from capsnet.data.raw import RawArrays, RawDataset
from capsnet.data.spec import DatasetSpec
from capsnet.errors import UserError


def register_dataset(
    name: str,
    loader: Callable[[], Mapping[str, Any]],
    class_names: Sequence[str] | None = None,
    defaults: Mapping[str, Any] | None = None,
    description: str = "A registered dataset",
) -> None:
    """Make `name` a value of `--dataset`. Registering a name again replaces its loader.

    Args:
        name: Letters, digits, dashes and underscores. It must not be a built-in name.
        loader: Called without arguments when the dataset is read. It returns a mapping from
            split names ("train", "valid", "test") to `images`, `(images, labels)` or
            `(images, labels, groups)`, in any form that an `.npz` file may hold.
        class_names: The name of each integer label.
        defaults: Settings that suit the dataset, such as `{"flip": True}`.
        description: What the `data` command lists beside the name.

    Raises:
        UserError: If `name` is invalid or built in.
    """
    if not re.fullmatch(r"\w[\w-]*", name):
        raise UserError(f"A dataset name takes only letters, digits, - and _, unlike '{name}'.")
    if existing := find_dataset_name(name):
        if DATASETS[existing].loader is None:
            raise UserError(f"'{existing}' is a built-in dataset. Register another name.")
        del DATASETS[existing]
    names = None if class_names is None else list(map(str, class_names))
    DATASETS[name] = DatasetSpec(description, names, defaults=dict(defaults or {}), loader=loader)


def read_registered_dataset(name: str, spec: DatasetSpec) -> RawDataset:
    """Call the loader of `spec`, the entry of the dataset `name`, and check what it returns."""
    assert spec.loader
    loaded = spec.loader()
    if not isinstance(loaded, Mapping) or not loaded:
        raise UserError(f'The loader of {name} must return {{"train": (images, labels), ...}}.')
    splits = {}
    for key, value in loaded.items():
        split = SPLIT_WORDS.get(str(key).lower())
        if split is None or split in splits:
            raise UserError(f"{name} has the split '{key}'. Use train, valid and test, once each.")
        arrays = value if isinstance(value, tuple) else (value,)
        if not 1 <= len(arrays) <= 3:
            raise UserError(f"The {key} split of {name} must be (images, labels[, groups]).")
        columns = (*arrays, None, None)[1:3]
        labels, groups = (None if column is None else np.asarray(column) for column in columns)
        splits[split] = RawArrays(f"{name} ({key})", np.asarray(arrays[0]), labels, groups)
    return RawDataset(splits, spec.class_names)
