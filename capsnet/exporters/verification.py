"""Measuring an export beside its original, and rejecting one that predicts differently."""

import statistics
import time
from typing import NamedTuple

import numpy as np

from capsnet.data import Split
from capsnet.data.info import DatasetInfo
from capsnet.errors import ExportVerificationError
from capsnet.evaluation.classification import compute_accuracy, predict_labels
from capsnet.evaluation.predictions import predict_split
from capsnet.exporters.formats.base import Scorer
from capsnet.utils import progress

_SCORE_TOLERANCE = 1e-4
# With quantized activations, a rounding error can move a value to the next level.
_MIN_AGREEMENT = 0.95
_MAX_ACCURACY_DROP = 0.02
_WARNING_ACCURACY_DROP = 0.005
# An export selects its algorithms by batch size: this is above the threshold, and 1 is below.
_SAMPLE_SIZE = 16


class Measurement(NamedTuple):
    """A scorer's results on a split.

    Attributes:
        scores: [examples, classes].
        sample_scores: The scores of a few examples as one batch, then of each of them alone.
        accuracy: The fraction of examples that are classified correctly.
        latency_ms: The median time for a batch of one example.
        images_per_second: The median throughput in batches.
    """

    scores: np.ndarray
    sample_scores: np.ndarray
    accuracy: float
    latency_ms: float
    images_per_second: float


def measure_scorer(
    scorer: Scorer, split: Split, info: DatasetInfo, batch_size: int, description: str
) -> Measurement:
    """Run `scorer` on `split` in batches of `batch_size`. `description` labels the progress."""
    rates: list[float] = []

    def run_timed(images: np.ndarray) -> np.ndarray:
        start_time = time.perf_counter()
        scores = scorer(images)
        rates.append(len(images) / (time.perf_counter() - start_time))
        return scores

    scorer(split.images[np.arange(min(batch_size, len(split)))])  # the first call compiles
    scores = predict_split(run_timed, split, description, batch_size=batch_size).scores
    images_per_second = statistics.median(rates[: max(1, len(split) // batch_size)])

    rates.clear()
    sample = split.images[np.arange(_SAMPLE_SIZE) * len(split) // _SAMPLE_SIZE]
    sample_scores = np.concatenate([scorer(sample), *(run_timed(image[None]) for image in sample)])
    accuracy = compute_accuracy(scores, split.labels, info.is_multilabel)
    latency_ms = 1e3 / statistics.median(rates)
    return Measurement(scores, sample_scores, accuracy, latency_ms, images_per_second)


def compute_max_difference(expected: Measurement, actual: Measurement) -> float:
    """Return the largest absolute difference between two scorers' scores, or NaN."""
    differences = [actual.scores - expected.scores, actual.sample_scores - expected.sample_scores]
    return float(np.abs(np.concatenate(differences)).max())


def verify_export(
    expected: Measurement, actual: Measurement, info: DatasetInfo, has_quantized_activations: bool
) -> None:
    """Compare an export's measurement `actual` with the model's, by the rules in docs/export.md.

    Raises:
        ExportVerificationError: If they disagree.
    """
    difference = compute_max_difference(expected, actual)
    if not has_quantized_activations or not np.isfinite(difference):
        if not difference <= _SCORE_TOLERANCE:
            raise ExportVerificationError(
                f"its scores differ from the original's by up to {difference:.2g}"
            )
        return

    example_count = len(expected.scores)
    predictions = predict_labels(expected.scores, info.labels_per_image, info.is_multilabel)
    agreement = compute_accuracy(actual.scores, predictions, info.is_multilabel)
    changed_count = round((1 - agreement) * example_count)
    accuracy_drop = expected.accuracy - actual.accuracy
    # In a small split, one changed prediction exceeds both limits and is not significant.
    if changed_count > 1 and (agreement < _MIN_AGREEMENT or accuracy_drop > _MAX_ACCURACY_DROP):
        raise ExportVerificationError(
            f"it classifies {changed_count:,} of {example_count:,} examples differently, and its "
            f"accuracy is {actual.accuracy:.2%} against {expected.accuracy:.2%}"
        )
    if accuracy_drop > _WARNING_ACCURACY_DROP:
        progress.log_warning(f"The export is {100 * accuracy_drop:.2f} points less accurate.")
