"""The metrics against scikit-learn, and their intervals against their formulas."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics as reference

from capsnet.data.info import NO_LABEL, DatasetInfo
from capsnet.evaluation.classification import ClassificationResults, compute_accuracy
from capsnet.evaluation.metrics import (
    METRICS,
    compute_metrics,
    get_selection_value,
    list_metric_names,
)
from capsnet.evaluation.roc import compute_threshold_curve

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")


def create_info(class_count, **options):
    return DatasetInfo((1, 1, 1), tuple(map(str, range(class_count))), **options)


def sample_predictions(count, class_count, seed=0, decimals=1):
    """Imbalanced labels, and informative scores that have many ties."""
    rng = np.random.default_rng(seed)
    priors = np.linspace(3, 1, class_count)
    labels = rng.choice(class_count, count, p=priors / priors.sum())
    scores = rng.normal(size=(count, class_count)) + 1.5 * np.eye(class_count)[labels]
    return scores.round(decimals).astype("float32"), labels[:, None]


def get_column(metrics, name):
    return [entry[name] for entry in metrics["per_class"]]


@pytest.mark.parametrize("class_count", [2, 5, 70])
def test_single_label_metrics_match_scikit_learn(class_count):
    scores, labels = sample_predictions(900, class_count)
    metrics = compute_metrics(scores, labels, create_info(class_count))
    pair, one_hot = (labels[:, 0], scores.argmax(1)), np.eye(class_count)[labels[:, 0]]
    expected = {
        "accuracy": reference.accuracy_score(*pair),
        "balanced_accuracy": reference.balanced_accuracy_score(*pair),
        "macro_f1": reference.f1_score(*pair, average="macro"),
        "kappa": reference.cohen_kappa_score(*pair),
        "auc": reference.roc_auc_score(one_hot, scores),
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert metrics["confusion_matrix"] == reference.confusion_matrix(*pair).tolist()
    columns = reference.precision_recall_fscore_support(*pair, average=None)
    for name, column in zip(("precision", "recall", "f1", "support"), columns, strict=True):
        assert_allclose(get_column(metrics, name), column)
    negatives = reference.multilabel_confusion_matrix(*pair)[:, 0]
    assert_allclose(get_column(metrics, "specificity"), negatives[:, 0] / negatives.sum(1))
    aucs = reference.roc_auc_score(one_hot, scores, average=None)
    assert_allclose(get_column(metrics, "auc"), aucs)


def test_multilabel_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    targets = rng.random((300, 4)) < 0.3
    scores = (0.3 * targets + 0.7 * rng.random((300, 4))).astype("float32")
    labels = np.where(targets, np.arange(4), NO_LABEL)
    metrics = compute_metrics(scores, labels, create_info(4, is_multilabel=True))
    predicted = scores > 0.5
    expected = {
        "accuracy": reference.accuracy_score(targets, predicted),
        "label_accuracy": 1 - reference.hamming_loss(targets, predicted),
        "macro_f1": reference.f1_score(targets, predicted, average="macro"),
        "auc": reference.roc_auc_score(targets, scores),
        "balanced_accuracy": np.mean(
            list(map(reference.balanced_accuracy_score, targets.T, predicted.T, strict=True))
        ),
        "kappa": None,
        "confusion_matrix": None,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_k_labels_are_correct_only_if_they_are_the_k_highest_scores():
    scores, labels = np.array([[0.9, 0.8, 0.1]] * 3), np.array([[1, 0], [0, 2], [0, 1]])
    assert compute_accuracy(scores, labels) == 2 / 3
    metrics = compute_metrics(scores, labels, create_info(3, labels_per_image=2))
    assert get_column(metrics, "recall") == [1, 1, 0]


def test_absent_classes_are_excluded_from_means():
    scores, labels = np.eye(4, dtype="float32")[[0, 0, 1, 2]], np.array([[0], [0], [1], [1]])
    metrics = compute_metrics(scores, labels, create_info(4))
    assert metrics["balanced_accuracy"] == 0.75 and metrics["auc"] == 0.875
    expected_f1 = reference.f1_score(labels, scores.argmax(1), average="macro")
    assert metrics["macro_f1"] == pytest.approx(expected_f1)
    assert get_column(metrics, "recall") == [1, 0.5, None, None]


@pytest.mark.parametrize(
    ("labels", "is_multilabel"), [([[0]], False), ([[0], [0]], False), ([[NO_LABEL]] * 2, True)]
)
def test_degenerate_splits_give_valid_json(labels, is_multilabel):
    scores, info = np.zeros((len(labels), 2)), create_info(2, is_multilabel=is_multilabel)
    metrics = compute_metrics(scores, np.array(labels), info, np.full(len(labels), np.nan))
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics
    assert (metrics["accuracy"], metrics["auc"], metrics["kappa"]) == (1, None, None)


def test_unlabeled_data_has_only_a_reconstruction_error():
    metrics = compute_metrics(np.zeros((2, 0)), np.zeros((2, 0)), create_info(0), np.r_[0.1, 0.3])
    assert metrics.keys() == {"examples", "reconstruction_error", "reconstruction_error_ci95"}
    assert get_selection_value(metrics, "reconstruction_error") == pytest.approx(-0.2)
    assert list_metric_names(create_info(0)) == ["reconstruction_error", "loss"]


@pytest.mark.parametrize("correct_count", [0, 131, 156])
def test_the_accuracy_interval_is_wilsons(correct_count):
    labels = (np.arange(156) >= correct_count).astype(int)[:, None]
    metrics = compute_metrics(np.tile([1.0, 0.0], (156, 1)), labels, create_info(2))
    expected = stats.binomtest(correct_count, 156).proportion_ci(method="wilson")
    assert_allclose(metrics["accuracy_ci95"], expected, atol=1e-12)


def test_a_perfect_score_still_has_an_interval():
    labels = np.arange(20)[:, None] % 2
    metrics = compute_metrics(np.eye(2)[labels[:, 0]], labels, create_info(2))
    for name in ("accuracy", "balanced_accuracy", "macro_f1", "auc", "kappa"):
        lower, upper = metrics[f"{name}_ci95"]
        assert 0.5 < lower < 0.9 and upper == pytest.approx(1)


def test_the_auc_interval_of_a_class_has_delongs_variance():
    scores, labels = sample_predictions(80, 3)
    positives, negatives = scores[labels[:, 0] == 1, 1], scores[labels[:, 0] != 1, 1]
    wins = (np.sign(positives[:, None] - negatives) + 1).astype(float) / 2
    variance = wins.mean(1).var(ddof=1) / len(positives) + wins.mean(0).var(ddof=1) / len(negatives)
    auc = wins.mean()
    bounds = np.array(compute_metrics(scores, labels, create_info(3))["per_class"][1]["auc_ci95"])
    # Wilson's bounds are 1.96 of their own standard errors from the estimate.
    errors = np.sqrt(variance * bounds * (1 - bounds) / (auc * (1 - auc)))
    assert_allclose(np.abs(bounds - auc) / errors, stats.norm.ppf(0.975))


@pytest.mark.parametrize(("class_count", "count"), [(2, 150), (40, 600)])
def test_standard_errors_match_the_deviation_over_test_sets(class_count, count):
    test_sets = [
        ClassificationResults(*sample_predictions(count, class_count, seed, decimals=4))
        for seed in range(80)
    ]
    for name in ("balanced_accuracy", "macro_f1", "auc", "kappa"):
        estimates = [METRICS[name].estimate(results) for results in test_sets]
        standard_error = np.mean([np.linalg.norm(estimate.influence) for estimate in estimates])
        deviation = np.std([estimate.value for estimate in estimates], ddof=1)
        assert standard_error == pytest.approx(deviation, rel=0.25), name


def test_threshold_curves_match_scikit_learn():
    scores, labels = sample_predictions(200, 3)
    is_positive = labels[:, 0] == 2
    curve = compute_threshold_curve(scores[:, 2], is_positive)
    expected = reference.roc_curve(is_positive, scores[:, 2], drop_intermediate=False)
    assert_allclose(curve[:2], expected[:2])
    expected_precision = reference.average_precision_score(is_positive, scores[:, 2])
    assert curve.average_precision == pytest.approx(expected_precision)
