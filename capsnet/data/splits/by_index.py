"""Splits that depend on the order of the examples, which is fixed in a built-in dataset."""

import dataclasses

import numpy as np

from capsnet.data.dataset import Dataset
from capsnet.data.splits.assignments import TEST, VALID
from capsnet.errors import UserError

_TAIL_SIZE = 5_000
_DEFAULT_FRACTION = 0.1
_MAX_DEFAULT_SIZES = {TEST: 10_000, VALID: 5_000}
_SPLIT_SEED = 0  # not --seed, because runs are only comparable on the same split


def get_default_fraction(code: int, pool_size: int) -> float:
    """Return the default fraction of `pool_size` examples for the split `code`."""
    return min(_DEFAULT_FRACTION, _MAX_DEFAULT_SIZES[code] / pool_size)


def can_validate_on_tail(labels: np.ndarray) -> bool:
    """Return whether the last 5,000 `labels` are at most a tenth, and have every class."""
    if len(labels) < 10 * _TAIL_SIZE:
        return False
    return len(np.unique(labels[-_TAIL_SIZE:])) == len(np.unique(labels))


def select_validation_by_index(labels: np.ndarray, prefers_tail: bool) -> np.ndarray:
    """Return a mask of the validation examples among `labels` [N, K]: the tail, or a draw."""
    if prefers_tail and can_validate_on_tail(labels):
        return np.arange(len(labels)) >= len(labels) - _TAIL_SIZE
    return draw_by_index(labels, VALID)


def draw_by_index(labels: np.ndarray, code: int) -> np.ndarray:
    """Return a mask of the default fraction of each class. Each keeps at least one example."""
    fraction = get_default_fraction(code, len(labels))
    classes = labels[:, 0] if labels.size else np.zeros(len(labels), int)
    order = np.random.RandomState(_SPLIT_SEED).permutation(len(labels))
    order = order[np.argsort(classes[order], kind="stable")]
    is_drawn = np.zeros(len(labels), bool)
    for indices in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1):
        is_drawn[indices[: min(max(1, round(fraction * len(indices))), len(indices) - 1)]] = True
    return is_drawn


def sample_training_split(dataset: Dataset, count: int) -> Dataset:
    """Keep `count` random training examples of `dataset`, and make the others its test split."""
    pool = dataset.splits["train"]
    if len(pool) <= count:
        raise UserError(f"{count:,} training images are to be drawn, but there are {len(pool):,}.")
    order = np.random.RandomState(_SPLIT_SEED).permutation(len(pool))
    indices = {"train": np.sort(order[:count]), "test": np.sort(order[count:])}
    splits = {name: pool.subset(members) for name, members in indices.items()}
    return dataclasses.replace(dataset, splits=splits)
