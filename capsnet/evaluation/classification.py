"""The decision rule, and the counts that classification metrics are built from."""

import functools
from typing import NamedTuple

import numpy as np

from capsnet.data.info import MULTILABEL_THRESHOLD, NO_LABEL
from capsnet.evaluation.roc import ClassAuc, compute_class_auc


def get_top_classes(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the indices [examples, count] of the highest `scores`, in descending order."""
    if count == 1:
        return scores.argmax(axis=1)[:, None]
    return np.argsort(-scores, axis=1, kind="stable")[:, :count]


def predict_labels(scores: np.ndarray, label_count: int, is_multilabel: bool = False) -> np.ndarray:
    """Apply the decision rule to `scores` [examples, classes].

    Args:
        scores: The model's outputs.
        label_count: How many of the highest scores are predicted, unless `is_multilabel`.
        is_multilabel: Whether to predict every class above `MULTILABEL_THRESHOLD` instead.

    Returns:
        Class indices [examples, columns] by descending score, padded with `NO_LABEL`.
    """
    if not is_multilabel:
        return get_top_classes(scores, label_count)
    counts = (scores > MULTILABEL_THRESHOLD).sum(axis=1)
    top = get_top_classes(scores, int(counts.max(initial=1)))
    return np.where(np.arange(top.shape[1]) < counts[:, None], top, NO_LABEL)


class Cells(NamedTuple):
    """Some (example, class) pairs, as two index arrays. They index a score array directly."""

    examples: np.ndarray
    classes: np.ndarray


class ClassificationResults:
    """Scores compared with labels. Only positive cells are stored, so many classes cost little.

    Args:
        scores: [examples, classes].
        labels: [examples] or [examples, labels per example], padded with `NO_LABEL`.
        is_multilabel: Whether an example has any number of labels.

    Attributes:
        predictions: The predicted classes, as `predict_labels` returns them.
        positives: The cells that are labeled. `true_positives`, `false_positives` and
            `false_negatives` are cells too.
        support: [classes]: the number of positives. `true_positive_counts`,
            `false_positive_counts` and `predicted_counts` have the same shape.
    """

    def __init__(self, scores: np.ndarray, labels: np.ndarray, is_multilabel: bool = False) -> None:
        self.scores = scores
        self.labels = labels[:, None] if labels.ndim == 1 else labels
        self.example_count, self.class_count = scores.shape
        self.is_multilabel = is_multilabel
        self.is_single_label = not is_multilabel and self.labels.shape[1] == 1
        self.predictions = predict_labels(scores, self.labels.shape[1], is_multilabel)

        expected, predicted = map(self._to_flat_indices, (self.labels, self.predictions))
        is_found = np.isin(expected, predicted, assume_unique=True, kind="sort")
        is_expected = np.isin(predicted, expected, assume_unique=True, kind="sort")
        self.positives, self.true_positives, self.false_negatives, self.false_positives = (
            Cells(*np.divmod(indices, self.class_count))
            for indices in (
                expected,
                expected[is_found],
                expected[~is_found],
                predicted[~is_expected],
            )
        )
        self.support, self.true_positive_counts, self.false_positive_counts = (
            np.bincount(cells.classes, minlength=self.class_count)
            for cells in (self.positives, self.true_positives, self.false_positives)
        )
        self.predicted_counts = self.true_positive_counts + self.false_positive_counts

    @functools.cached_property
    def error_counts(self) -> np.ndarray:
        """[examples]: false positives plus false negatives."""
        ones = np.ones(self.class_count)
        return self.sum_by_example((self.false_positives, ones), (self.false_negatives, ones))

    @property
    def is_correct(self) -> np.ndarray:
        """[examples]: whether the predicted classes are exactly the labels."""
        return self.error_counts == 0

    @functools.cached_property
    def class_auc(self) -> ClassAuc:
        """The one-vs-rest area under the ROC curve of each class."""
        return compute_class_auc(self.scores, *self.positives)

    def sum_by_example(self, *terms: tuple[Cells, np.ndarray]) -> np.ndarray:
        """Return [examples]: for each (cells, weights [classes]), the weights of its cells."""
        total = np.zeros(self.example_count)
        for cells, weights in terms:
            total += np.bincount(cells.examples, weights[cells.classes], self.example_count)
        return total

    def compute_confusion_matrix(self) -> np.ndarray:
        """Return counts [true class, predicted class]. It needs `is_single_label`."""
        flat = self.labels[:, 0].astype(np.int64) * self.class_count + self.predictions[:, 0]
        return np.bincount(flat, minlength=self.class_count**2).reshape(self.class_count, -1)

    def _to_flat_indices(self, labels: np.ndarray) -> np.ndarray:
        offsets = np.arange(self.example_count)[:, None] * self.class_count
        return np.unique((offsets + labels)[labels != NO_LABEL])


def compute_accuracy(scores: np.ndarray, labels: np.ndarray, is_multilabel: bool = False) -> float:
    """Return the fraction of examples whose predicted classes are exactly their labels.

    The arguments are those of `ClassificationResults`.
    """
    return float(ClassificationResults(scores, labels, is_multilabel).is_correct.mean())
