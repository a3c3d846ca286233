"""Running a model over a split. Every example counts."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from capsnet.backend.kernels import Tensor
from capsnet.data.dataset import Split
from capsnet.data.info import DatasetInfo, normalize_values
from capsnet.evaluation.classification import predict_labels
from capsnet.models import CapsuleModel
from capsnet.runs.results import ResultsDirectory
from capsnet.utils import progress

_DEFAULT_BATCH_SIZE = 128
# A `Predictor` overlaps transfers and computation between the batches of one call.
_MAX_BATCHES_PER_CALL, _MAX_VALUES_PER_CALL = 8, 32 << 20


class Predictions(NamedTuple):
    """A model's outputs for a split, in the split's order.

    Attributes:
        scores: float32 [examples, classes]. Without labels, it has no columns.
        reconstruction_errors: float32 [examples], the mean squared error on a scale of 0 to 1;
            None if it was not requested.
    """

    scores: np.ndarray
    reconstruction_errors: np.ndarray | None = None


def predict_split(
    predictor: Any,
    split: Split,
    description: str = "Evaluating",
    *,
    with_reconstruction: bool = False,
    batch_size: int | None = None,
    pass_labels: bool = False,
) -> Predictions:
    """Predict every example of `split`, which may be empty.

    Args:
        predictor: A `Predictor`, an `Ensemble`, or a function from a batch of raw examples to
            scores [batch, classes].
        split: The examples.
        description: The label of the progress bar.
        with_reconstruction: Whether to also compute reconstruction errors, from the same forward
            pass. It needs a `Predictor` with a decoder, and is implied if there are no classes.
        batch_size: Examples per call. Default: a few of the predictor's own batches, or 128 for
            a function.
        pass_labels: Whether the function also takes the batch's labels, as an attack does.
    """
    batch_size = batch_size or _select_call_size(predictor, split)
    predict = getattr(predictor, "predict", predictor)
    scores = np.empty((len(split), split.class_count), "float32")
    with_reconstruction = with_reconstruction or not split.class_count
    errors = np.empty(len(split), "float32") if with_reconstruction else None

    with progress.track_task(description, len(split)) as task:
        for start in range(0, len(split), batch_size):
            stop = min(start + batch_size, len(split))
            images = split.images[np.arange(start, stop)]
            if errors is not None:
                outputs = predictor.apply_function(_compute_scores_and_errors, images)
                scores[start:stop] = outputs["scores"][:, : split.class_count]
                errors[start:stop] = outputs["errors"]
            elif pass_labels:
                scores[start:stop] = predict(images, split.labels[start:stop])
            else:
                scores[start:stop] = predict(images)
            task.advance(stop - start)
    return Predictions(scores, errors)


def save_predictions(
    results: ResultsDirectory,
    ids: Iterable[str],
    labels: np.ndarray,
    predictions: Predictions,
    info: DatasetInfo,
) -> None:
    """Write `predictions.csv` in `results`, for the examples with `ids` and `labels`."""
    scores, errors = predictions
    if info.class_names:
        predicted = predict_labels(scores, labels.shape[1], info.is_multilabel)
        results.write_predictions(ids, labels, predicted, scores)
    elif errors is not None:
        results.write_reconstruction_errors(ids, errors)


def _select_call_size(predictor: Any, split: Split) -> int:
    if not hasattr(predictor, "batch_size"):
        return _DEFAULT_BATCH_SIZE
    batch_values = predictor.batch_size * math.prod(split.image_shape)
    batch_count = min(_MAX_BATCHES_PER_CALL, max(1, _MAX_VALUES_PER_CALL // batch_values))
    return batch_count * predictor.batch_size


def _compute_scores_and_errors(model: CapsuleModel, images: Tensor) -> dict[str, Tensor]:
    activations = model.encode(images)
    reconstructions = model.merge_parts(model.decode_parts(activations))
    targets = normalize_values(ops.cast(images, "float32"), model.dataset_info.value_range)
    errors = ops.mean(ops.square(reconstructions - ops.clip(targets, 0, 1)), axis=(1, 2, 3))
    return {"scores": activations["scores"], "errors": errors}
