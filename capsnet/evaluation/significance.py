"""Whether two models differ beyond chance, from their predictions on the same examples."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from capsnet.evaluation.intervals import Estimate


class RepeatedEstimate(NamedTuple):
    """A model's metric over its runs.

    Attributes:
        estimate: The value, and each test example's influence on it, averaged over the runs.
        run_values: The metric of each run, by fold. Without cross-validation there is one key.
    """

    estimate: Estimate
    run_values: Mapping[int, Sequence[float]]

    @property
    def values(self) -> list[float]:
        return [value for values in self.run_values.values() for value in values]


class PairedTest(NamedTuple):
    """The result of a two-sided test.

    Attributes:
        test: Its name.
        difference: The first model's metric minus the second's.
        ci95: The confidence interval of the difference, without correction for multiple tests.
        p_value: Likewise uncorrected.
    """

    test: str
    difference: float
    ci95: list[float]
    p_value: float


def compare_estimates(first: RepeatedEstimate, second: RepeatedEstimate, metric: str) -> PairedTest:
    """Test whether `metric` differs between two models. docs/experiments.md gives the formulas.

    An example counts once however many runs predicted it, so more seeds or folds never inflate
    the sample size. The variance between runs is added to that between examples. Both contain
    the noise of single predictions, which makes the test conservative.
    """
    difference = first.estimate.value - second.estimate.value
    influence = first.estimate.influence - second.estimate.influence
    example_count, example_variance = len(influence), float(influence @ influence)
    terms = [(example_variance, max(1, example_count - 1)), *_list_run_terms(first, second)]
    variance = sum(term for term, _ in terms)
    is_single_pair = len(terms) == 1
    name = "paired t-test over examples and runs"
    if is_single_pair:
        name = "DeLong's test" if metric == "auc" else "paired t-test over examples"

    if variance < 1e-20:
        # Every example gives the same difference: none, or the sign test's extreme.
        radius, p_value = 0.0, 1.0 if abs(difference) < 1e-12 else 2.0 ** (1 - example_count)
    else:
        degrees = variance**2 / sum(term**2 / count for term, count in terms)  # Satterthwaite
        degrees = np.inf if is_single_pair and metric == "auc" else degrees
        radius = float(special.stdtrit(degrees, 0.975)) * variance**0.5
        p_value = 2 * float(special.stdtr(degrees, -abs(difference) / variance**0.5))
    if is_single_pair and metric == "accuracy":
        outcomes = np.rint(influence * example_count + difference)
        name = "exact McNemar test"
        p_value = _compute_sign_test(int((outcomes > 0).sum()), int((outcomes < 0).sum()))
    return PairedTest(name, difference, [difference - radius, difference + radius], p_value)


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Return Holm's adjusted p-values, which bound the chance of any false positive."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def _list_run_terms(first: RepeatedEstimate, second: RepeatedEstimate) -> list[tuple[float, int]]:
    """Return the variances of the difference that come from training, with degrees of freedom."""
    folds = first.run_values.keys()
    if len(folds) > 1 and folds == second.run_values.keys():
        differences = [np.mean(first.run_values[f]) - np.mean(second.run_values[f]) for f in folds]
        return [(float(np.var(differences, ddof=1)) / len(folds), len(folds) - 1)]
    repeated = [values for values in (first.values, second.values) if len(values) > 1]
    # A model with one run is assumed to vary as much as the other.
    weight = float(len(repeated) == 1)
    return [
        (float(np.var(values, ddof=1)) * (1 / len(values) + weight), len(values) - 1)
        for values in repeated
    ]


def _compute_sign_test(win_count: int, loss_count: int) -> float:
    return min(
        1.0, 2 * float(special.bdtr(min(win_count, loss_count), win_count + loss_count, 0.5))
    )
