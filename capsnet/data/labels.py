"""Converting stored labels to class indices, with one list of classes for all splits."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from capsnet.data.info import NO_LABEL
from capsnet.errors import UserError

_INTEGER = re.compile(r"[+-]?\d{1,18}([.,]0*)?")
# Case matters: "na" is a KMNIST class, and "None" is a common one.
_MISSING_VALUES = frozenset(
    ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?", "#VALUE!", "#REF!")
)
_LEGACY_SPARSE_FROM = 100


class RawLabels(NamedTuple):
    """The labels of one split.

    Attributes:
        values: Integers or names: those of the first example, then of the second, and so on.
        counts: The number of labels of each example.
        class_count: The number of columns, if the labels were multi-hot rows.
    """

    values: np.ndarray
    counts: np.ndarray
    class_count: int | None = None


class EncodedLabels(NamedTuple):
    """The labels of all splits, as indices into `class_names`.

    Attributes:
        labels: By split: int32 [N, labels per image], padded with `NO_LABEL`.
        class_names: One name per class.
        has_names: False if the files hold only class numbers.
        is_multilabel: Whether the number of labels varies between examples.
    """

    labels: dict[str, np.ndarray]
    class_names: tuple[str, ...]
    has_names: bool = False
    is_multilabel: bool = False


def get_class_key(name: str) -> int | str:
    """Return a key that the spellings of one class share: 07 and 7, Cat and cat, not A and a."""
    name = unicodedata.normalize("NFC", name.strip())
    if _INTEGER.fullmatch(name):
        return int(re.split("[.,]", name)[0])
    return name.casefold() if len(name) > 1 else name


def is_missing_value(cell: str) -> bool:
    """Return whether `cell` is empty, or is how spreadsheets, R or pandas write a missing value."""
    return cell.strip() in _MISSING_VALUES


def parse_label_array(labels: np.ndarray, count: int, origin: object) -> RawLabels:
    """Return the labels of `count` examples from a column, a row, or one-hot or multi-hot rows."""
    if labels.dtype.kind == "O":
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8", "replace")
    if labels.size != count:
        if labels.ndim == 2 and len(labels) == count and labels.dtype.kind in "biuf":
            return _parse_indicators(labels, origin)
        label_count = len(labels) if labels.ndim else 1
        raise UserError(f"{origin} has {count:,} images but {label_count:,} labels.")

    values = labels.reshape(count)
    if values.dtype.kind != "U":
        is_numeric = values.dtype.kind in "biuf"
        if not (is_numeric and np.isfinite(values).all() and (values == values // 1).all()):
            raise UserError(f"The labels in {origin} are not integers or names.")
        values = values.astype(np.int64)
    return RawLabels(values, np.ones(count, int))


def parse_label_list(labels: Sequence[Any], origin: object) -> RawLabels | None:
    """Return the labels from one entry per example: a label, a list of labels, or None."""
    if (missing_count := sum(label is None for label in labels)) == len(labels):
        return None
    if missing_count:
        index = next(index for index, label in enumerate(labels) if label is None)
        raise UserError(f"Example {index + 1:,} of {origin} has no label, unlike others.")
    if not any(isinstance(label, list | tuple) for label in labels):
        return RawLabels(np.array(labels), np.ones(len(labels), int))

    rows = [label if isinstance(label, list | tuple) else [label] for label in labels]
    values = np.array(list(itertools.chain.from_iterable(rows)))
    counts = np.array(list(map(len, rows)))
    is_binary = values.dtype.kind in "biu" and np.isin(values, (0, 1)).all()
    if is_binary and counts.min() == counts.max() > 1:
        return _parse_indicators(values.reshape(len(rows), -1), origin)
    return RawLabels(values, counts)


def _parse_indicators(rows: np.ndarray, origin: object) -> RawLabels:
    is_present = rows > rows.max(axis=1, keepdims=True) / 2  # which allows for label smoothing
    counts = is_present.sum(axis=1)
    is_uniform = counts.min() == counts.max() > 0
    if rows.min() < -1 or rows.max() > 1 or not (is_uniform or len(np.unique(rows)) <= 2):
        raise UserError(
            f"The labels in {origin} have {rows.shape[1]} columns but are not one-hot or multi-hot."
        )
    return RawLabels(np.nonzero(is_present)[1], counts, None if is_uniform else rows.shape[1])


def encode_labels(
    stored: Mapping[str, RawLabels],
    origin: object,
    class_names: Sequence[str] | None = None,
    class_count: int | None = None,
    is_legacy: bool = False,
) -> EncodedLabels:
    """Number the classes of all splits together.

    Args:
        stored: The labels of each split.
        origin: The dataset's location, for error messages.
        class_names: The name of each integer label, if there are names.
        class_count: The number of classes, if the format fixes it.
        is_legacy: Whether to number the classes as runs of formats 1 and 2 did.
    """
    frequencies: Counter[Any] = Counter()
    for labels in stored.values():
        distinct, counts = np.unique(labels.values, return_counts=True)
        frequencies.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
    if not frequencies:
        raise UserError(f"No example in {origin} has a label.")

    is_numeric = all(isinstance(value, int) for value in frequencies)
    class_count = class_count or max(labels.class_count or 0 for labels in stored.values())
    has_names = not is_numeric or class_names is not None
    if is_numeric and min(frequencies) < 0 and set(frequencies) != {-1, 1}:
        raise UserError(
            f"{origin} has the label {min(frequencies)}, which marks a missing one. "
            "Remove the examples that have no class."
        )
    if is_numeric and class_names is not None:
        names, offset = tuple(class_names), _find_label_offset(frequencies, class_names, origin)
        indices = {value: value - offset for value in frequencies}
    elif is_numeric and ((class_count and not is_legacy) or _are_indices(frequencies, is_legacy)):
        count = max(max(frequencies) + 1, 0 if is_legacy else class_count)
        names, indices = tuple(map(str, range(count))), {value: value for value in frequencies}
    else:
        names, indices = _index_classes(frequencies)

    counts = np.concatenate([labels.counts for labels in stored.values()])
    is_multilabel = bool(counts.min() != counts.max())
    width = max(2 * is_multilabel, int(counts.max()))
    encoded = {split: _pad_labels(labels, indices, width) for split, labels in stored.items()}
    return EncodedLabels(encoded, names, has_names, is_multilabel)


def _find_label_offset(frequencies: Counter[int], names: Sequence[str], origin: object) -> int:
    """Return the label of the first of `names`: 0, or 1 if they are counted as MATLAB does."""
    min_label, max_label = min(frequencies), max(frequencies)
    if min_label >= 0 and max_label < len(names):
        return 0
    if min_label == 1 and max_label == len(names) and not names[0].isdecimal():
        return 1
    raise UserError(
        f"{origin} has the label {min_label if min_label < 0 else max_label}, "
        f"but its classes are 0 to {len(names) - 1}."
    )


def _are_indices(frequencies: Counter[int], is_legacy: bool) -> bool:
    """Return whether every number from 0 to the largest label is a class, present or not."""
    min_label, max_label = min(frequencies), max(frequencies)
    if min_label < 0:
        return False
    if is_legacy:
        return max_label < _LEGACY_SPARSE_FROM or len(frequencies) >= max_label / 2
    if frequencies.total() == 1:
        return max_label < _LEGACY_SPARSE_FROM
    # A sample so small that a class occurs once probably lacks others, as ten MNIST rows do.
    is_incomplete = min(frequencies.values()) == 1
    return is_incomplete and min_label == 0 and len(frequencies) > (max_label + 1) / 2


def _index_classes(frequencies: Counter[Any]) -> tuple[tuple[str, ...], dict[Any, int]]:
    """Return the sorted names, each in its most frequent spelling, and the index of each value."""
    spellings: dict[int | str, str] = {}
    for value, _ in frequencies.most_common():
        spellings.setdefault(get_class_key(str(value)), str(value).strip())
    keys = sorted(spellings, key=lambda key: (isinstance(key, str), key))
    key_indices = {key: index for index, key in enumerate(keys)}
    indices = {value: key_indices[get_class_key(str(value))] for value in frequencies}
    return tuple(spellings[key] for key in keys), indices


def _pad_labels(labels: RawLabels, indices: Mapping[Any, int], width: int) -> np.ndarray:
    distinct = np.unique(labels.values)
    lookup = np.array([indices[value] for value in distinct.tolist()], np.int32)
    padded = np.full((len(labels.counts), width), NO_LABEL, np.int32)
    padded[np.arange(width) < labels.counts[:, None]] = lookup[
        np.searchsorted(distinct, labels.values)
    ]
    return padded


def rename_classes(class_names: Sequence[str], new_names: Sequence[str]) -> tuple[str, ...]:
    """Return the names that `--class_names` (`new_names`) gives to the numeric `class_names`."""
    numbers = [key for key in map(get_class_key, class_names) if isinstance(key, int)]
    if not class_names or len(numbers) < len(class_names):
        state = "classes have names already" if class_names else "examples have no labels"
        raise UserError(f"--class_names names numeric classes, but this dataset's {state}.")
    if len(new_names) == len(numbers):
        return tuple(new_names)
    if min(numbers) >= 0 and max(numbers) == len(new_names) - 1:  # some classes are absent
        return tuple(new_names[number] for number in numbers)
    raise UserError(
        f"--class_names has {len(new_names)} names, but the dataset has {len(numbers)} classes."
    )
