"""Calibration: whether a confidence of 0.8 is correct 80% of the time."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from capsnet.evaluation.classification import ClassificationResults

BIN_COUNT = 10
_MIN_SCORE = 1e-7
_LOG_TEMPERATURE_BOUNDS = (-4.0, 4.0)


class Reliability(NamedTuple):
    """A reliability diagram: one entry for each equal-width confidence bin that is not empty."""

    confidences: np.ndarray
    accuracies: np.ndarray
    counts: np.ndarray

    @property
    def expected_calibration_error(self) -> float:
        """The mean of |accuracy - confidence| over the bins, weighted by their counts."""
        return float(np.average(np.abs(self.accuracies - self.confidences), weights=self.counts))


def compute_reliability(results: ClassificationResults) -> Reliability:
    """Bin each example's highest score; or, unless `results.is_single_label`, every score."""
    if results.is_single_label:
        confidences, outcomes = results.scores.max(axis=1), results.is_correct
    else:
        outcomes = np.zeros(results.scores.shape, bool)
        outcomes[results.positives] = True
        confidences, outcomes = results.scores.ravel(), outcomes.ravel()
    bins = (confidences * BIN_COUNT).astype(np.int32).clip(0, BIN_COUNT - 1)
    counts, confidence_sums, outcome_sums = (
        np.bincount(bins, weights, BIN_COUNT) for weights in (None, confidences, outcomes)
    )
    used = counts > 0
    return Reliability(
        confidence_sums[used] / counts[used], outcome_sums[used] / counts[used], counts[used]
    )


def convert_to_logits(scores: np.ndarray, is_softmax: bool) -> np.ndarray:
    """Return the logarithm of softmax `scores`, or else the log-odds of each capsule's length."""
    scores = scores.astype(float).clip(_MIN_SCORE, 1 - _MIN_SCORE)
    return np.log(scores) if is_softmax else special.logit(scores)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the T at which softmax(`logits` / T) has the least cross-entropy on held-out data.

    As in Platt scaling, the targets are smoothed by one pseudo-example, which keeps T above 0
    when a small validation split has no errors.

    Args:
        logits: [examples, classes].
        labels: [examples].
    """
    smoothing = 2 / (len(labels) + 2)
    targets = (1 - smoothing) * logits[np.arange(len(labels)), labels] + smoothing * logits.mean(1)

    def compute_loss(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        return np.mean(special.logsumexp(scale * logits, axis=1) - scale * targets)

    solution = optimize.minimize_scalar(compute_loss, bounds=_LOG_TEMPERATURE_BOUNDS)
    return float(np.exp(solution.x))


def apply_temperature(logits: np.ndarray, temperature: float) -> np.ndarray:
    """Return the probabilities softmax(`logits` / `temperature`), [examples, classes]."""
    return special.softmax(logits / temperature, axis=1)
