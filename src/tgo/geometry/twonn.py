"""The TwoNN estimate of intrinsic dimension (Facco et al., 2017)."""

from functools import cache

import numpy as np

from tgo.geometry.backend import (
    Array,
    to_device_of,
    to_numpy,
)
from tgo.geometry.estimate import Undefined
from tgo.geometry.neighbors import two_nearest_distances

FEWEST_ROWS = 5
TINY = 1e-12
# Two images that are each other's nearest share r₁, so the variance is between one and two times
# that of independent ratios. This value covers both Gaussian classes and real features.
SHARED_NEIGHBOURS = 1.3


def dimension(points: Array, paper: bool, found: np.ndarray | None = None) -> tuple[float, int]:
    """The estimate for centred rows, and how many ratios it rests on."""
    too_few = Undefined(f"fewer than {FEWEST_ROWS} distinct images")
    if len(points) < FEWEST_ROWS:
        raise too_few
    first, second = two_nearest_distances(points, found).T
    if paper:
        usable = (first > TINY) & (second > first)
        first, second = first[usable], second[usable]
    elif not first.all():
        return dimension(to_device_of(points, np.unique(to_numpy(points), axis=0)), paper)
    if len(first) < FEWEST_ROWS:
        raise too_few
    value = float(fit(np.log(second / first), paper))
    if np.isnan(value):
        raise Undefined("first and second neighbours at equal distances")
    return value, len(first)


def fit(log_ratios: np.ndarray, paper: bool) -> np.ndarray:
    """The slope of −ln(1 − F) against ln(r₂/r₁) along the last axis; NaN if there is none."""
    used, y = _line(log_ratios.shape[-1], paper)
    x = np.sort(log_ratios)[..., used]
    if paper:  # its line has an intercept
        x = x - x.mean(axis=-1, keepdims=True)
    squares = (x * x).sum(axis=-1)
    return np.asarray(x @ y / np.where(squares > TINY**2, squares, np.nan))


@cache
def relative_variance(count: int, paper: bool) -> float:
    """Of the fitted slope, if the log ratios are exponential.

    Sorted exponentials are running sums of independent ones (Rényi), and the inverse slope is
    close to linear in them.
    """
    used, y = _line(count, paper)
    weights = np.zeros(count)
    weights[used] = y
    per_gap = np.cumsum(weights[::-1]) / np.arange(1, count + 1)
    return float(SHARED_NEIGHBOURS * (per_gap**2).sum() / per_gap.sum() ** 2)


@cache
def _line(count: int, paper: bool) -> tuple[slice, np.ndarray]:
    """Which sorted ratios are fitted, and their ordinates."""
    start = int(0.1 * count) if paper else 0
    stop = max(start + 5, int(0.9 * count)) if paper else int(0.9 * count)
    y = -np.log1p(-np.arange(start + 1, stop + 1) / (count + 1 if paper else count))
    return slice(start, stop), y - y.mean() if paper else y
