"""95% confidence intervals in closed form, so they are deterministic and need no resampling."""

from typing import Any, NamedTuple

import numpy as np

_Z_95 = 1.959963984540054
_MIN_VARIANCE = 1e-20  # anything smaller is rounding error


def divide_or_nan(numerator: Any, denominator: Any) -> np.ndarray:
    """Return the elementwise quotient, with NaN where `denominator` is not positive."""
    return np.true_divide(numerator, np.where(np.greater(denominator, 0), denominator, np.nan))


def compute_wilson_interval(proportion: Any, sample_size: Any) -> np.ndarray:
    """Return Wilson's score interval, [..., 2]. It is NaN where `sample_size` is 0."""
    weight = divide_or_nan(_Z_95**2, sample_size)
    center = (proportion + weight / 2) / (1 + weight)
    radius = np.sqrt(weight * proportion * (1 - proportion) + weight**2 / 4) / (1 + weight)
    # Rounding must not leave a proportion of 0 or 1 outside its own interval.
    bounds = np.minimum(center - radius, proportion), np.maximum(center + radius, proportion)
    return np.stack(bounds, -1).clip(0, 1)


def compute_effective_interval(value: Any, variance: Any, fallback_size: Any) -> np.ndarray:
    """Return Wilson's interval at the sample size at which a proportion has `variance`.

    Unlike value ± 1.96 standard errors, it stays within 0 and 1 and is skewed near them.

    Args:
        value: An estimate from 0 to 1, or an array of them.
        variance: Its estimated sampling variance.
        fallback_size: The sample size where that estimate is 0, as it is for a perfect score.
    """
    size = divide_or_nan(value * (1 - value), np.where(variance > _MIN_VARIANCE, variance, 0))
    return compute_wilson_interval(value, np.where(size > 0, size, fallback_size))


class Estimate(NamedTuple):
    """A metric's value, with what its interval and the paired tests need.

    Attributes:
        value: The metric.
        influence: [examples]: each example's first-order contribution to the sampling error (the
            delta method). Its sum of squares estimates the variance.
        fallback_size: The sample size to assume if that variance is 0.
        min_value: The lower end of the metric's range, whose upper end is 1. None means that the
            metric is unbounded above and not negative.
    """

    value: float
    influence: np.ndarray
    fallback_size: float
    min_value: float | None = 0.0

    def compute_interval(self) -> list[float]:
        """Return the lower and upper bound of the 95% confidence interval."""
        variance = float(np.square(self.influence).sum())
        if self.min_value is None:
            radius = _Z_95 * variance**0.5
            return [max(0.0, self.value - radius), self.value + radius]
        scale = 1 - self.min_value
        proportion = min(1.0, max(0.0, (self.value - self.min_value) / scale))
        bounds = compute_effective_interval(proportion, variance / scale**2, self.fallback_size)
        return (self.min_value + scale * bounds).clip(-1, 1).tolist()


def estimate_mean(values: np.ndarray, min_value: float | None = 0.0) -> Estimate:
    """Return the mean of per-example `values`. For booleans, its interval is Wilson's."""
    mean = float(values.mean(dtype=float))
    return Estimate(mean, (values.astype(float) - mean) / len(values), len(values), min_value)


def compute_macro_sample_size(sizes: np.ndarray) -> float:
    """Return the effective sample size of an unweighted mean of proportions with `sizes`."""
    return len(sizes) ** 2 / float(np.sum(1 / sizes))
