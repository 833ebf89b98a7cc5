"""95% intervals of means and accuracies."""

from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from tgo.geometry.estimate import Estimate

Z = 1.959964
# When images are both tested and used to classify each other, their outcomes are correlated in
# pairs: the variance is between one and two times the binomial. This covers both ends.
CROSS_VALIDATED = 1.4


def around(value: float, variance: float, least: float = 0.0) -> tuple[float, float]:
    margin = Z * np.sqrt(variance)
    return max(value - margin, least), value + margin


def around_in_ratio(
    value: np.ndarray, relative_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    factor = np.exp(Z * np.sqrt(np.minimum(relative_variance, 100)))
    return value / factor, value * factor


def mean_over_images(values: np.ndarray, matrix: np.ndarray | None = None) -> Estimate:
    count, mean = len(values), float(values.mean())
    influence = (values - mean) / np.sqrt(count * max(count - 1, 1))
    margin = stdtrit(max(count - 1, 1), 0.975) * np.sqrt(influence @ influence)
    return Estimate(
        mean,
        lambda: (mean - margin, mean + margin),
        n=count,
        matrix=matrix,
        influence=lambda: influence,
    )


def wilson(share: Any, size: Any) -> tuple[Any, Any]:
    """Wilson's interval. SciPy's takes one whole count at a time, and an effective size is none."""
    centre = (share + Z**2 / (2 * size)) / (1 + Z**2 / size)
    margin = Z * np.sqrt(share * (1 - share) / size + (Z / (2 * size)) ** 2) / (1 + Z**2 / size)
    return np.clip(centre - margin, 0, share), np.clip(centre + margin, share, 1)


def accuracy_interval(
    hits: np.ndarray, tested: np.ndarray, weights: np.ndarray, inflation: float
) -> tuple[float, float]:
    """Return the score interval of Σ weight × recall, which is Wilson's for a single class.

    Each bound takes its variance at the likeliest recalls that have that weighted sum. So a rare
    class without errors still widens the interval, and a further error never raises a bound.

    Args:
        hits: Correct predictions per class.
        tested: Predictions per class, at least one each.
        weights: The classes' weights, which sum to one.
        inflation: Ratio of the variance to that of independent predictions.
    """
    if (single_mask := tested == 1).any():  # one prediction shows no variance, so they are pooled
        hits, tested, weights = (
            np.append(values[~single_mask], values[single_mask].sum())
            for values in (hits, tested, weights)
        )
    recalls, sizes = hits / tested, np.maximum(tested - 1, 1) / inflation
    return _find_lower_bound(recalls, sizes, weights), 1 - _find_lower_bound(
        1 - recalls, sizes, weights
    )


def _find_lower_bound(recalls: np.ndarray, sizes: np.ndarray, weights: np.ndarray) -> float:
    """The constrained recalls p solve recall − p = λ · weight · p(1 − p)/size, for a multiplier λ.

    The squared score statistic is then λ Σ weight · (recall − p), which increases with λ.
    """
    if not (value := float(weights @ recalls)):
        return 0.0

    def compute_bound(multiplier: float) -> float:
        shifts = multiplier * weights / sizes
        roots = np.sqrt((1 - shifts) ** 2 + 4 * shifts * (1 - recalls))
        return float(weights @ (2 * recalls / (1 + shifts + roots)))

    max_multiplier = 2 * Z**2 / value + 2 * (sizes / weights).max()
    root = brentq(lambda x: x * (value - compute_bound(x)) - Z**2, 0, max_multiplier)
    return compute_bound(root)
