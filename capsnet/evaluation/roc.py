"""One-vs-rest ROC analysis: areas with DeLong's variance, and ROC and precision-recall curves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from capsnet.evaluation.intervals import (
    Estimate,
    compute_effective_interval,
    compute_macro_sample_size,
)

# The negatives' term of the macro AUC's variance costs a binary search per score. With more
# classes than this, it is extrapolated from evenly spaced ones. The AUC itself is always exact.
_MAX_NEGATIVE_TERM_CLASSES = 32
_TRANSPOSE_BLOCK = 64
FALSE_POSITIVE_RATES = np.linspace(0, 1, 1001)


class ClassAuc(NamedTuple):
    """Areas under the ROC curve. A class without positives or negatives has NaN.

    Attributes:
        values: [classes].
        intervals: [classes, 2].
        macro: The unweighted mean over the other classes, or None if there are none.
    """

    values: np.ndarray
    intervals: np.ndarray
    macro: Estimate | None


class ThresholdCurve(NamedTuple):
    """Rates at each distinct score of one class, from the highest threshold to the lowest."""

    false_positive_rate: np.ndarray
    recall: np.ndarray
    precision: np.ndarray

    @property
    def average_precision(self) -> float:
        """The mean of the precision at each positive, without interpolation."""
        return float(np.diff(self.recall) @ self.precision[1:])


def compute_class_auc(
    scores: np.ndarray, positive_examples: np.ndarray, positive_classes: np.ndarray
) -> ClassAuc:
    """Return the AUC of each column of `scores` [examples, classes]. A tie counts as a half.

    Args:
        scores: Any scale will do, as only their order within a column matters.
        positive_examples: The row of each labeled cell.
        positive_classes: The column of each labeled cell.
    """
    example_count, class_count = scores.shape
    support = np.bincount(positive_classes, minlength=class_count)
    examples_by_class = np.split(
        positive_examples[np.argsort(positive_classes, kind="stable")], support.cumsum()[:-1]
    )
    sizes = np.minimum(support, example_count - support)
    defined = np.flatnonzero(sizes)
    sampled = set(defined[:: -(-len(defined) // _MAX_NEGATIVE_TERM_CLASSES) or 1].tolist())
    values, variances = np.full(class_count, np.nan), np.zeros(class_count)
    influence = np.zeros(example_count)

    for index, column in enumerate(_iterate_columns(scores)):
        if not sizes[index]:
            continue
        examples = examples_by_class[index]
        examples = examples[column[examples].argsort()]
        positives, negative_count = column[examples], example_count - len(examples)
        if index in sampled:
            placements = 1 - sum(_count_below(positives, column)) / (2 * len(positives))
            residuals = placements - np.delete(placements, examples).mean()
            residuals[examples] = 0
            influence += residuals * (len(defined) / len(sampled) / negative_count)
        column.sort()
        below = np.subtract(_count_below(column, positives), _count_below(positives, positives))
        placements = below.sum(axis=0) / (2 * negative_count)
        values[index] = placements.mean()
        if len(examples) > 1:
            residuals = (placements - values[index]) / np.sqrt(len(examples) * (len(examples) - 1))
            influence[examples] += residuals
            variances[index] = residuals @ residuals + _compute_negative_term(below, negative_count)

    intervals = compute_effective_interval(values, variances, sizes)
    if not len(defined):
        return ClassAuc(values, intervals, None)
    macro = float(values[defined].mean())
    for index in defined[support[defined] == 1]:  # one positive has no variance within its class
        influence[examples_by_class[index]] += values[index] - macro
    # Two classes are two views of the same pairs of examples.
    size = sizes.max() if len(defined) == 2 else compute_macro_sample_size(sizes[defined])
    return ClassAuc(values, intervals, Estimate(macro, influence / len(defined), float(size)))


def compute_threshold_curve(scores: np.ndarray, is_positive: np.ndarray) -> ThresholdCurve:
    """Return the curve of `scores` [examples], which has both positives and negatives."""
    order = np.argsort(-scores)
    last_of_ties = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    true_positives = is_positive[order].cumsum()[last_of_ties]
    false_positives = last_of_ties + 1 - true_positives
    return ThresholdCurve(
        np.r_[0, false_positives / false_positives[-1]],
        np.r_[0, true_positives / true_positives[-1]],
        np.r_[1, true_positives / (last_of_ties + 1)],
    )


def compute_class_curves(
    scores: np.ndarray, labels: np.ndarray
) -> Iterator[tuple[int, ThresholdCurve]]:
    """Yield the index and curve of each class that has positives and negatives.

    Args:
        scores: [examples, classes].
        labels: [examples, labels per example].
    """
    for index, column in enumerate(_iterate_columns(scores)):
        is_positive = (labels == index).any(axis=1)
        if 0 < is_positive.sum() < len(labels):
            yield index, compute_threshold_curve(column, is_positive)


def interpolate_recall(curve: ThresholdCurve) -> np.ndarray:
    """Return the recall at each of `FALSE_POSITIVE_RATES`, so that ROC curves can be averaged."""
    return np.interp(FALSE_POSITIVE_RATES, curve.false_positive_rate, curve.recall)


def _iterate_columns(scores: np.ndarray) -> Iterator[np.ndarray]:
    """Yield writable copies. A transpose by tiles is several times faster than by columns."""
    for start in range(0, scores.shape[1], _TRANSPOSE_BLOCK):
        block = scores[:, start : start + _TRANSPOSE_BLOCK]
        columns = np.empty(block.shape[::-1], block.dtype)
        for row in range(0, len(block), 8 * _TRANSPOSE_BLOCK):
            rows = slice(row, row + 8 * _TRANSPOSE_BLOCK)
            columns[:, rows] = block[rows].T
        yield from columns


def _count_below(sorted_values: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how many of `sorted_values` are below each query, without and with its ties."""
    return sorted_values.searchsorted(queries), sorted_values.searchsorted(queries, "right")


def _compute_negative_term(below: np.ndarray, negative_count: int) -> float:
    """Return the negatives' term of DeLong's variance from the positives' ranks alone.

    A negative's placement is the fraction of the counts `below` that include it. Two counts
    share as many negatives as the smaller one has, which gives the sum of squared placements.
    """
    counts = np.sort(below, axis=None) / negative_count
    second_moment = counts @ np.arange(2 * len(counts) - 1, 0, -2) / len(counts) ** 2
    return max(0.0, second_moment - counts.mean() ** 2) / max(1, negative_count - 1)
