"""The metrics. They take plain arrays, and agree with scikit-learn's.

To add one, write a function from `ClassificationResults` to an `Estimate` and list it in
`METRICS`. It then appears in the terminal, JSON, TensorBoard, `--monitor`, `compare` and reports.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from capsnet.data.info import DatasetInfo
from capsnet.evaluation.classification import ClassificationResults
from capsnet.evaluation.intervals import (
    Estimate,
    compute_macro_sample_size,
    compute_wilson_interval,
    divide_or_nan,
    estimate_mean,
)

#: The confusion matrix is quadratic in the class count, so it is omitted above this.
MAX_CONFUSION_CLASSES = 2000
#: The keys of each entry of `per_class`, besides `class`, `support` and the intervals.
PER_CLASS_METRICS = ("precision", "recall", "specificity", "f1", "auc")

type Metrics = dict[str, Any]


def _estimate_accuracy(results: ClassificationResults) -> Estimate:
    return estimate_mean(results.is_correct)


def _estimate_label_accuracy(results: ClassificationResults) -> Estimate:
    return estimate_mean(1 - results.error_counts / results.class_count)


def _estimate_balanced_accuracy(results: ClassificationResults) -> Estimate | None:
    """Mean recall. Predicting every class would maximize that, so multi-label adds specificity."""
    support, negatives = results.support, results.example_count - results.support
    is_defined = (support > 0) & ((negatives > 0) | (not results.is_multilabel))
    if not is_defined.any():
        return None
    class_weights = is_defined / is_defined.sum()
    recall = results.true_positive_counts / support.clip(1)
    weights = class_weights / support.clip(1)
    value = float(recall[is_defined].mean())
    # A class with one example has no variance of its own, so it is centered on the mean.
    influence = results.sum_by_example(
        (results.true_positives, weights),
        (results.positives, -weights * np.where(support > 1, recall, value)),
    )
    if results.is_multilabel:
        fallout = results.false_positive_counts / negatives.clip(1)
        weights = class_weights / negatives.clip(1)
        influence += weights @ fallout - results.sum_by_example(
            (results.false_positives, weights), (results.positives, weights * fallout)
        )
        value, influence = (value + 1 - float(class_weights @ fallout)) / 2, influence / 2
    return Estimate(value, influence, compute_macro_sample_size(support[is_defined]))


def _estimate_macro_f1(results: ClassificationResults) -> Estimate | None:
    """The mean over the classes that are labeled or predicted."""
    totals = results.support + results.predicted_counts
    if not totals.any():
        return None
    f1 = 2 * results.true_positive_counts / totals.clip(1)
    value = float(f1[totals > 0].mean())
    weights = 1 / (totals.clip(1) * np.count_nonzero(totals))
    center = np.where(results.support > 1, f1, value)
    influence = results.sum_by_example(
        (results.true_positives, 2 * (1 - center) * weights),
        (results.false_positives, -center * weights),
        (results.false_negatives, -center * weights),
    )
    return Estimate(value, influence, compute_macro_sample_size(totals[totals > 0] / 2))


def _estimate_auc(results: ClassificationResults) -> Estimate | None:
    return results.class_auc.macro


def _estimate_kappa(results: ClassificationResults) -> Estimate | None:
    count = results.example_count
    labeled, predicted = results.support / count, results.predicted_counts / count
    chance = float(labeled @ predicted)
    if chance == 1:
        return None
    kappa = (float(results.is_correct.mean()) - chance) / (1 - chance)
    terms = results.is_correct - (1 - kappa) * (
        predicted[results.labels[:, 0]] + labeled[results.predictions[:, 0]]
    )
    influence = (terms - terms.mean()) / (count * (1 - chance))
    return Estimate(kappa, influence, count, min_value=-chance / (1 - chance))


class MetricSpec(NamedTuple):
    """How one scalar metric is computed and shown.

    Attributes:
        title: Its name in running text.
        estimate: Computes it, or returns None where the labels leave it undefined. None for a
            metric that is not a function of scores and labels.
        is_applicable: Whether a dataset has it.
        is_percentage: Whether text shows it as a percentage. JSON always has fractions.
        digits: The decimals that text shows.
        is_maximized: Whether higher is better.
    """

    title: str
    estimate: Callable[[ClassificationResults], Estimate | None] | None
    is_applicable: Callable[[DatasetInfo], bool] = lambda info: bool(info.class_names)
    is_percentage: bool = False
    digits: int = 3
    is_maximized: bool = True


def _is_single_label(info: DatasetInfo) -> bool:
    return bool(info.class_names) and info.labels_per_image == 1 and not info.is_multilabel


#: Every scalar metric, by its JSON key. These are also the values that `--monitor` accepts.
METRICS = {
    "accuracy": MetricSpec("accuracy", _estimate_accuracy, is_percentage=True, digits=2),
    "balanced_accuracy": MetricSpec(
        "balanced accuracy", _estimate_balanced_accuracy, is_percentage=True, digits=2
    ),
    "label_accuracy": MetricSpec(
        "per-label accuracy",
        _estimate_label_accuracy,
        lambda info: info.is_multilabel,
        is_percentage=True,
        digits=2,
    ),
    "macro_f1": MetricSpec("macro F1", _estimate_macro_f1),
    "auc": MetricSpec("AUC", _estimate_auc),
    "kappa": MetricSpec("kappa", _estimate_kappa, _is_single_label),
    "reconstruction_error": MetricSpec(
        "reconstruction error", None, lambda info: True, digits=5, is_maximized=False
    ),
    # It depends on the run's settings, so training computes it and adds it to the metrics.
    "loss": MetricSpec("loss", None, lambda info: True, digits=4, is_maximized=False),
}


def compute_metrics(
    scores: np.ndarray,
    labels: np.ndarray,
    info: DatasetInfo,
    reconstruction_errors: np.ndarray | None = None,
) -> Metrics:
    """Compute every metric that applies to a dataset. docs/metrics.md defines them.

    Args:
        scores: [examples, classes], with at least one example.
        labels: [examples, labels per example], as in `Split.labels`.
        info: Gives the class names and the kind of labels.
        reconstruction_errors: [examples], if they were computed.

    Returns:
        What `eval --json` prints: `examples`; each metric and its `<name>_ci95`; and, with
        classes, `confusion_matrix` and `per_class`. An undefined value is None, never NaN.
    """
    estimates: dict[str, Estimate | None] = {}
    details: Metrics = {}
    if info.class_names:
        results = ClassificationResults(scores, labels, info.is_multilabel)
        estimates = {
            name: spec.estimate(results)
            for name, spec in METRICS.items()
            if spec.estimate and spec.is_applicable(info)
        }
        has_matrix = results.is_single_label and results.class_count <= MAX_CONFUSION_CLASSES
        details = {
            "confusion_matrix": results.compute_confusion_matrix().tolist() if has_matrix else None,
            "per_class": _compute_per_class(results, info.class_names),
        }
        estimates.setdefault("kappa", None)  # a documented key, whatever the labels
    if reconstruction_errors is not None:
        is_finite = np.isfinite(reconstruction_errors).all()
        estimates["reconstruction_error"] = (
            estimate_mean(reconstruction_errors, min_value=None) if is_finite else None
        )

    metrics: Metrics = {"examples": len(labels)}
    for name, estimate in estimates.items():
        metrics[name] = estimate.value if estimate else None
        metrics[f"{name}_ci95"] = estimate.compute_interval() if estimate else None
    return metrics | details


def list_metric_names(info: DatasetInfo) -> list[str]:
    """Return the keys of `METRICS` that apply to a dataset, which `--monitor` may name."""
    return [name for name, spec in METRICS.items() if spec.is_applicable(info)]


def get_primary_metric(info: DatasetInfo) -> str:
    """Return the metric of `test_acc.csv` and the like: accuracy, or reconstruction error."""
    return "accuracy" if info.class_names else "reconstruction_error"


def get_selection_value(metrics: Mapping[str, Any], name: str) -> float | None:
    """Return the metric `name`, negated if lower is better; None if it is undefined."""
    value = metrics.get(name)
    return value if value is None or METRICS[name].is_maximized else -value


def _compute_per_class(
    results: ClassificationResults, class_names: tuple[str, ...]
) -> list[dict[str, Any]]:
    hits, support = results.true_positive_counts, results.support
    negatives = results.example_count - support
    columns = {}
    for name, successes, trials in (
        ("precision", hits, results.predicted_counts),
        ("recall", hits, support),
        ("specificity", negatives - results.false_positive_counts, negatives),
        ("f1", hits, support + results.false_positive_counts),
    ):
        columns[name] = divide_or_nan(successes, trials)
        columns[f"{name}_ci95"] = compute_wilson_interval(columns[name], trials)
    # That gave the Jaccard index, which is a proportion and maps monotonically to F1.
    for name in ("f1", "f1_ci95"):
        columns[name] = 2 * columns[name] / (1 + columns[name])
    # As in scikit-learn, a class that occurs and is never predicted has a precision of 0.
    columns["precision"][(support > 0) & (results.predicted_counts == 0)] = 0
    columns |= {"auc": results.class_auc.values, "auc_ci95": results.class_auc.intervals}

    rows = zip(class_names, support.tolist(), *map(_to_json_values, columns.values()), strict=True)
    return [dict(zip(("class", "support", *columns), row, strict=True)) for row in rows]


def _to_json_values(column: np.ndarray) -> list[Any]:
    totals = column.reshape(len(column), -1).sum(axis=1).tolist()
    return [
        None if math.isnan(total) else value
        for total, value in zip(totals, column.tolist(), strict=True)
    ]
