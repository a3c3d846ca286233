"""A group's test predictions: folds are concatenated, and repeats are averaged."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from capsnet.data.info import NO_LABEL
from capsnet.errors import UserError
from capsnet.evaluation.classification import ClassificationResults
from capsnet.evaluation.metrics import METRICS, Metrics, compute_metrics
from capsnet.evaluation.roc import compute_class_curves, interpolate_recall
from capsnet.evaluation.significance import RepeatedEstimate
from capsnet.experiments.groups import RunGroup
from capsnet.runs.results import StoredPredictions, open_stored_results
from capsnet.utils import progress


class PooledGroup(NamedTuple):
    """What is computed from a group's `predictions.csv` files.

    Attributes:
        test_set: A hash of the examples' ids and labels. Equal ones can be paired.
        metrics: The output of `compute_metrics`, averaged over the repeats.
        estimate: The selected metric, for paired tests; None if it is undefined.
        run_metrics: Each run's own scalar metrics.
        recalls: The mean ROC curve at `FALSE_POSITIVE_RATES`, if it was requested.
    """

    test_set: str
    metrics: Metrics
    estimate: RepeatedEstimate | None
    run_metrics: list[Metrics]
    recalls: np.ndarray | None


def pool_group(group: RunGroup, metric: str, with_roc: bool = False) -> PooledGroup | None:
    """Pool the predictions of `group`; None, with a warning, if they are missing or do not match.

    A repeat is one prediction for every test example. It is a single run if all runs share their
    test split, and otherwise all the folds of one seed.
    """
    info = group[0].metadata.dataset_info
    if not info.class_names or (stored := _read_predictions(group)) is None:
        return None
    repeats = [_concatenate_folds([predictions]) for predictions in stored]
    if len({_hash_test_set(repeat) for repeat in repeats}) > 1:
        pairs = itertools.groupby(zip(group, stored, strict=True), lambda pair: pair[0].config.seed)
        repeats = [_concatenate_folds([item for _, item in folds]) for _, folds in pairs]
    if len(test_sets := {_hash_test_set(repeat) for repeat in repeats}) > 1:
        progress.log_warning(
            f"The seeds of {group[0].directory.path} have different test examples, as when a fold "
            "is missing, so their predictions are not pooled."
        )
        return None

    run_metrics = [compute_metrics(item.scores, item.labels, info) for item in stored]
    repeat_metrics = run_metrics
    if len(repeats) < len(stored):
        repeat_metrics = [compute_metrics(item.scores, item.labels, info) for item in repeats]
    estimate = None
    if (estimate_metric := METRICS[metric].estimate) and repeat_metrics[0].get(metric) is not None:
        all_results = (
            ClassificationResults(r.scores, r.labels, info.is_multilabel) for r in repeats
        )
        estimates = list(filter(None, map(estimate_metric, all_results)))
        mean = estimates[0]._replace(
            value=float(np.mean([item.value for item in estimates])),
            influence=np.mean([item.influence for item in estimates], axis=0),
        )
        run_values: dict[int, list[float]] = {}
        for run, metrics in zip(group, run_metrics, strict=True):
            if metrics[metric] is not None:
                run_values.setdefault(run.config.fold, []).append(metrics[metric])
        estimate = RepeatedEstimate(mean, run_values)
    return PooledGroup(
        f"{info.class_names}{test_sets.pop()}",
        _average_values(repeat_metrics),
        estimate,
        [{name: metrics.get(name) for name in METRICS} for metrics in run_metrics],
        _compute_mean_recalls(repeats) if with_roc else None,
    )


def _read_predictions(group: RunGroup) -> list[StoredPredictions] | None:
    stored = []
    for run in group:
        try:
            predictions = open_stored_results(run.directory, run.metadata).read_predictions()
        except UserError as error:
            progress.log_warning(f"{error} Its row gets no intervals or paired tests.")
            return None
        if predictions is None:
            progress.log_warning(
                f"{run.directory.path} has no predictions.csv, so its row gets no intervals or "
                "paired tests. `eval --run` writes that file."
            )
            return None
        stored.append(predictions)
    return stored


def _concatenate_folds(folds: Sequence[StoredPredictions]) -> StoredPredictions:
    """The examples are sorted by id, so that any two models' rows correspond."""
    ids = [example_id for fold in folds for example_id in fold.ids]
    width = max(fold.labels.shape[1] for fold in folds)
    labels = [
        np.pad(fold.labels, ((0, 0), (0, width - fold.labels.shape[1])), constant_values=NO_LABEL)
        for fold in folds
    ]
    order = sorted(range(len(ids)), key=ids.__getitem__)
    scores = np.concatenate([fold.scores for fold in folds])
    return StoredPredictions(sorted(ids), np.concatenate(labels)[order], scores[order])


def _hash_test_set(predictions: StoredPredictions) -> str:
    ids = "\n".join(predictions.ids).encode()
    return hashlib.sha256(ids + predictions.labels.tobytes()).hexdigest()


def _average_values(values: Sequence[Any]) -> Any:
    """Average nested JSON values of one structure. What they all share is kept as it is."""
    values = [value for value in values if value is not None] or [None]
    first = values[0]
    if all(value == first for value in values):
        return first
    if isinstance(first, dict):
        return {key: _average_values([value[key] for value in values]) for key in first}
    if isinstance(first, list) and isinstance(first[0], dict):
        return [_average_values(entries) for entries in zip(*values, strict=True)]
    return np.mean(values, axis=0).tolist()


def _compute_mean_recalls(repeats: Sequence[StoredPredictions]) -> np.ndarray | None:
    """Average the ROC curves vertically, over classes and repeats, as the AUC is averaged."""
    recalls = [
        interpolate_recall(curve)
        for repeat in repeats
        for _, curve in compute_class_curves(repeat.scores, repeat.labels)
    ]
    return np.mean(recalls, axis=0) if recalls else None
