"""Reliability diagrams and temperature scaling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import calibration_curve

from capsnet.evaluation import calibration
from capsnet.evaluation.classification import ClassificationResults


def sample_overconfident_logits(count, factor):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(count, 3))
    return factor * logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def test_the_reliability_diagram_matches_scikit_learn():
    logits, labels = sample_overconfident_logits(500, 2)
    scores = calibration.apply_temperature(logits, 1)
    diagram = calibration.compute_reliability(ClassificationResults(scores, labels))
    expected = calibration_curve(
        scores.argmax(1) == labels, scores.max(1), n_bins=10, strategy="uniform"
    )
    assert_allclose([diagram.accuracies, diagram.confidences], expected)
    gaps = np.abs(np.subtract(*expected))
    assert diagram.expected_calibration_error == pytest.approx(gaps @ diagram.counts / 500)


def test_multilabel_scores_are_each_binned():
    results = ClassificationResults(
        np.array([[0.95, 0.95], [0.05, 0.05]]), np.array([[0], [-1]]), True
    )
    assert calibration.compute_reliability(results).accuracies.tolist() == [0, 0.5]


def test_the_fitted_temperature_undoes_overconfidence():
    logits, labels = sample_overconfident_logits(5000, 3)
    assert calibration.fit_temperature(logits, labels) == pytest.approx(3, rel=0.1)


def test_lengths_without_errors_are_not_scaled_to_certainty():
    labels = np.arange(18) % 2
    logits = calibration.convert_to_logits(0.1 + 0.8 * np.eye(2)[labels], is_softmax=False)
    probabilities = calibration.apply_temperature(
        logits, calibration.fit_temperature(logits, labels)
    )
    assert_array_equal(probabilities.argmax(1), labels)
    assert_allclose(probabilities.max(1), 19 / 20, 1e-4)
