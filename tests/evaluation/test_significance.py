"""The paired tests against their textbook forms, and their false positive rate."""

import numpy as np
import pytest
from scipy import stats

from capsnet.evaluation.classification import ClassificationResults
from capsnet.evaluation.intervals import estimate_mean
from capsnet.evaluation.significance import RepeatedEstimate, adjust_p_values, compare_estimates


def summarize_runs(is_correct, has_folds=False):
    """`is_correct` is [runs, examples]. The runs are folds, or else seeds."""
    accuracies = is_correct.mean(1).tolist()
    by_fold = {i: [value] for i, value in enumerate(accuracies)} if has_folds else {0: accuracies}
    return RepeatedEstimate(estimate_mean(is_correct.mean(0)), by_fold)


def test_two_single_runs_get_the_exact_mcnemar_test():
    first = np.repeat([[True, True, False, False]], [50, 9, 2, 5], axis=1)
    second = np.repeat([[True, False, True, False]], [50, 9, 2, 5], axis=1)
    result = compare_estimates(summarize_runs(first), summarize_runs(second), "accuracy")
    assert result.test == "exact McNemar test" and result.difference == pytest.approx(7 / 66)
    assert result.p_value == pytest.approx(stats.binomtest(9, 11).pvalue)


def test_two_single_aucs_get_delongs_test():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3 == 0
    scores = rng.normal(size=60) + rng.normal(size=(2, 60)) + [[2], [0.7]] * labels
    wins = scores[:, labels, None] > scores[:, None, ~labels]
    gaps = wins[0].astype(float) - wins[1]
    z = gaps.mean() / np.sqrt(gaps.mean(1).var(ddof=1) / 20 + gaps.mean(0).var(ddof=1) / 40)
    estimates = (
        ClassificationResults(np.c_[-row, row], labels.astype(int)).class_auc.macro
        for row in scores
    )
    result = compare_estimates(*(RepeatedEstimate(e, {0: [e.value]}) for e in estimates), "auc")
    assert result.test == "DeLong's test"
    assert stats.norm.isf(result.p_value / 2) == pytest.approx(abs(z), rel=0.02)


def test_identical_repeats_do_not_multiply_the_evidence():
    first, second = np.ones((1, 100), bool), np.arange(100)[None] >= 3
    repeated = (summarize_runs(runs.repeat(20, 0)) for runs in (first, second))
    assert compare_estimates(*repeated, "accuracy").p_value > 0.05


def test_identical_models_do_not_differ():
    runs = summarize_runs(np.arange(20).reshape(2, 10) % 3 > 0)
    result = compare_estimates(runs, runs, "accuracy")
    assert (result.difference, result.p_value) == (0, 1)


@pytest.mark.parametrize("has_folds", [False, True])
@pytest.mark.parametrize(("shift", "min_rate", "max_rate"), [(0, 0, 0.065), (1.2, 0.8, 1)])
def test_noise_of_runs_and_examples_is_rarely_significant(has_folds, shift, min_rate, max_rate):
    rng = np.random.default_rng(0)

    def sample_model(mean):
        by_example, by_run = rng.normal(0, 0.7, 200), rng.normal(mean, 0.3, (5, 1))
        return summarize_runs(by_example + by_run + rng.normal(0, 0.5, (5, 200)) > 0, has_folds)

    results = [
        compare_estimates(sample_model(shift), sample_model(0), "accuracy") for _ in range(300)
    ]
    assert min_rate <= np.mean([result.p_value < 0.05 for result in results]) <= max_rate


def test_holms_adjustment_is_monotone_and_capped():
    assert adjust_p_values([0.04, 0.01, 0.03, 0.9, 0.8]) == pytest.approx([0.12, 0.05, 0.12, 1, 1])
