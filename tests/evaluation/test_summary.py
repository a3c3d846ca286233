"""Metrics as text, `metrics.json` entries and TensorBoard scalars."""

import numpy as np
import pytest

from capsnet.data.info import DatasetInfo
from capsnet.evaluation import summary
from capsnet.evaluation.metrics import compute_metrics


@pytest.fixture
def metrics():
    info = DatasetInfo((1, 1, 1), ("benign", "a/b", "absent"))
    return compute_metrics(np.eye(3)[[0, 0, 1, 0]], np.array([[0], [0], [1], [1]]), info)


def test_the_line_leads_with_accuracy(metrics):
    expected = "accuracy 75.00% on 4 examples, AUC 0.750"
    assert summary.format_metrics_line(metrics, "auc", "accuracy") == expected


def test_the_summary_has_intervals_and_a_row_per_class(metrics):
    lines = [" ".join(line.split()) for line in summary.format_metrics_summary(metrics).split("\n")]
    assert "Accuracy 75.00% 30.06 to 95.44" in lines
    assert "a/b 2 1.000 0.500 1.000 0.667 0.750" in lines
    assert "absent 0 - - 1.000 - -" in lines


def test_the_summary_of_many_classes_lists_the_lowest_recalls():
    info = DatasetInfo((1, 1, 1), tuple(f"class-{index}" for index in range(50)))
    metrics = compute_metrics(np.eye(50)[[*range(49), 0]], np.arange(50)[:, None], info)
    text = summary.format_metrics_summary(metrics)
    assert text.count("class-") == summary.MAX_LISTED_CLASSES and "class-49" in text


def test_flattened_metrics_have_the_documented_keys(metrics):
    flat = summary.flatten_metrics(metrics, "test")
    assert flat["test_examples"] == 4 and flat["test_kappa"] == 0.5
    assert "test_auc_ci95" in flat and "test_per_class" not in flat


def test_scalar_tags_are_sanitized_and_skip_undefined_values(metrics):
    scalars = summary.get_summary_scalars(metrics, "val")
    assert scalars["val/accuracy"] == 0.75 and scalars["val_recall/1_a_b"] == 0.5
    assert "val_recall/2_absent" not in scalars
