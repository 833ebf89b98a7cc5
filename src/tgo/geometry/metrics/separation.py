"""How far apart the classes lie.

Sampling noise pushes class means apart, so the raw metrics fall as the sample grows. The
corrected ones take the expected noise off.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from tgo.formats.metric_info import POSITIVE
from tgo.geometry.cloud import Cloud
from tgo.geometry.estimate import Estimate, Undefined
from tgo.geometry.intervals import around
from tgo.geometry.registry import metric
from tgo.geometry.spectrum import squared_norms
from tgo.geometry.uncertainty import Quadratic, mean_noise, shuffled_distance_ratios

EPSILON = 1e-12


@metric(
    "Fisher ratio",
    needs_classes=True,
    better="higher",
    bounds=POSITIVE,
    tier="headline",
    supports_array_api=True,
)
def fisher_ratio(cloud: Cloud) -> Estimate:
    """How far apart the classes lie, relative to their spread: scatter between over within."""
    counts = cloud.sample.counts
    value, error = _scatter_ratio(cloud, np.zeros(len(counts)), counts - 1, EPSILON)
    return Estimate(
        value,
        interval=lambda: around(value, error().variance()),
        chance=lambda: _compute_chance_ratio(cloud),
        influence=lambda: error().influence,
    )


@metric(
    "Fisher ratio, corrected",
    needs_classes=True,
    better="higher",
    corrects="fisher_ratio",
    tier="overview",
    supports_array_api=True,
)
def fisher_ratio_corrected(cloud: Cloud) -> Estimate:
    """The Fisher ratio that an unlimited sample of these classes would give.

    Each class's own spread is used, so classes may differ in size and in spread. Being nearly
    unbiased, the estimate can fall below zero.
    """
    counts = cloud.sample.counts
    noise_weights = (1 - counts / cloud.size) * cloud.design_effects
    if cloud.sample.groups and (unshared_noise := noise_weights @ cloud.spreads):
        noise_weights *= _compute_noise_scatter(cloud) / unshared_noise
    value, error = _scatter_ratio(cloud, noise_weights, counts - 1 + cloud.design_effects, 0)
    return Estimate(
        value,
        interval=lambda: around(value, error().variance(), least=-np.inf),
        chance=lambda: 0.0,
        influence=lambda: error().influence,
        note=_pooled_note(cloud),
    )


@metric(
    "Centroid distance",
    changes_with=("scale",),
    needs_classes=True,
    better="higher",
    bounds=POSITIVE,
    matrix="classes",
    tier="headline",
    supports_array_api=True,
)
def centroid_distance(cloud: Cloud) -> Estimate:
    """Mean distance between two class means."""
    distances = np.sqrt(cloud.mean_distances)
    value = _mean_over_pairs(distances)
    error = cache(lambda: _distance_error(cloud, cloud.mean_distances, corrected=False))
    return Estimate(
        value,
        interval=lambda: around(value, error().variance()),
        influence=lambda: error().influence,
        chance=lambda: _shuffled_distance(cloud, removed=0),
        matrix=distances,
    )


@metric(
    "Centroid distance, corrected",
    changes_with=("scale",),
    needs_classes=True,
    better="higher",
    bounds=POSITIVE,
    corrects="centroid_distance",
    tier="overview",
    supports_array_api=True,
)
def centroid_distance_corrected(cloud: Cloud) -> Estimate:
    """Mean distance between two class means, less what sampling noise adds to it."""
    squares = np.maximum(cloud.mean_distances - cloud.distance_biases, 0)
    value = _mean_over_pairs(np.sqrt(squares))
    error = cache(lambda: _distance_error(cloud, squares, corrected=True))

    def interval() -> tuple[float, float]:
        low, high = around(value, error().variance())
        # Negative squares are cut off, so coinciding means give the chance level, and not zero.
        is_above_chance = low > _shuffled_distance(cloud, removed=1)
        return low if is_above_chance else 0.0, high + _root_bias(cloud, squares)

    return Estimate(
        value,
        interval=interval,
        influence=lambda: error().influence,
        chance=lambda: _shuffled_distance(cloud, removed=1),
        note=_pooled_note(cloud),
    )


def _compute_noise_scatter(cloud: Cloud) -> float:
    """Return what sampling noise adds to the between-class scatter, in expectation."""
    counts = cloud.sample.counts
    return float(counts @ cloud.distance_biases @ counts / (2 * cloud.size))


def _compute_chance_ratio(cloud: Cloud) -> float:
    """Return the expected Fisher ratio of classes with equal population means."""
    if cloud.sample.groups:
        return _compute_noise_scatter(cloud) / float(cloud.scatters.sum())
    return (cloud.sample.classes - 1) / (cloud.size - cloud.sample.classes)


def _scatter_ratio(
    cloud: Cloud, noise_weights: np.ndarray, within_weights: np.ndarray, epsilon: float
) -> tuple[float, Callable[[], Quadratic]]:
    """(S_B − Σ noise_weights·tr Σ_c) / Σ within_weights·tr Σ_c, and a function for its error."""
    counts = cloud.sample.counts
    within = within_weights @ cloud.spreads
    if not within:
        raise Undefined("no class has any spread")
    between = counts @ squared_norms(cloud.means) - noise_weights @ cloud.spreads
    value = float(between / (within + epsilon))

    @cache
    def error() -> Quadratic:
        form = np.diag(counts) - np.outer(counts, counts) / cloud.size
        weights = -noise_weights - value * within_weights
        return Quadratic(cloud, form / within, weights / within)

    return value, error


def _inverse_distances(cloud: Cloud, squares: np.ndarray) -> np.ndarray:
    noise = mean_noise(cloud)
    # A square root is too steep near zero to linearise; a square's own noise is the floor.
    distances = np.sqrt(np.maximum(squares, np.sqrt(2) * (noise[:, None] + noise)))
    return 1 / np.where(distances > 0, distances, np.inf)


def _root_bias(cloud: Cloud, squares: np.ndarray) -> float:
    """The root of an unbiased square falls short by about variance/(2 · distance)."""
    noise, inverse = mean_noise(cloud), _inverse_distances(cloud, squares)
    spreads = cloud.spreads * cloud.design_effects
    along = noise**2 * cloud.sample.counts / np.where(spreads > 0, spreads, np.inf)
    variances = along[:, None] + along + ((noise[:, None] + noise) * inverse) ** 2 / 2
    return _mean_over_pairs(variances * inverse / 2)


def _distance_error(cloud: Cloud, squares: np.ndarray, corrected: bool) -> Quadratic:
    """A distance moves by the change in its square over twice its length."""
    counts = cloud.sample.counts
    slopes = _inverse_distances(cloud, squares) / (len(counts) * (len(counts) - 1))
    np.fill_diagonal(slopes, 0)
    totals = slopes.sum(axis=1)
    spread_weights = -totals * cloud.design_effects / counts if corrected else np.zeros(len(counts))
    return Quadratic(cloud, np.diag(totals) - slopes, spread_weights)


def _shuffled_distance(cloud: Cloud, removed: int) -> float:
    noise = cloud.norms.sum() / (cloud.size - 1) / cloud.sample.counts
    ratio = np.sqrt(np.maximum(shuffled_distance_ratios(cloud) - removed, 0)).mean()
    squares = cloud.distance_biases if cloud.sample.groups else noise[:, None] + noise
    return float(ratio * _mean_over_pairs(np.sqrt(squares)))


def _mean_over_pairs(matrix: np.ndarray) -> float:
    return float((matrix.sum() - matrix.trace()) / (len(matrix) * (len(matrix) - 1)))


def _pooled_note(cloud: Cloud) -> str:
    singles = np.count_nonzero(cloud.sample.counts == 1)
    return f"the pooled spread stands in for classes of one image ({singles})" if singles else ""
