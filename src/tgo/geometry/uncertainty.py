"""How a cloud's statistics vary over draws of images, in fixed classes. Nothing is resampled."""

import numpy as np
from scipy.special import chdtri, stdtrit

from tgo.geometry.backend import (
    get_namespace,
    to_device_of,
    to_numpy,
)
from tgo.geometry.cloud import Cloud
from tgo.geometry.estimate import Undefined
from tgo.geometry.intervals import Z
from tgo.geometry.sample import Sample
from tgo.geometry.spectrum import pieces
from tgo.geometry.stacks import Moments


def within_classes(sample: Sample, influence: np.ndarray) -> np.ndarray:
    """Each class is drawn separately at its present size, so only what varies within it counts."""
    deviations = influence - (sample.sums(influence) / sample.counts)[sample.codes]
    counts = sample.groups.effective_counts if sample.groups else sample.counts
    factors = counts / np.where(counts > 1, counts - 1, 1)
    return np.asarray(deviations * np.sqrt(factors)[sample.codes])


def compute_squared_influences(sample: Sample, influence: np.ndarray) -> np.ndarray:
    """Return what each independent unit, a group or else a row, adds to the variance."""
    deviations = within_classes(sample, influence)
    return (sample.groups.sum_values(deviations) if sample.groups else deviations) ** 2


def variance_of_sum(sample: Sample, influence: np.ndarray) -> float:
    """With groups, it is inflated so that a normal interval has Student's width."""
    variance = float(compute_squared_influences(sample, influence).sum())
    return variance * (sample.groups.compute_student_factor() if sample.groups else 1)


def mean_noise(cloud: Cloud) -> np.ndarray:
    """Per class, √(tr Σ²)/n: how much the squared error of its mean varies."""
    squares = np.full(cloud.sample.classes, np.nan)
    for stack in cloud.stacks:
        if stack.size >= 4:
            squares[stack.classes] = np.maximum(stack.moments.traces()[1], 0)
    if np.isnan(squares).all():
        raise Undefined("needs a class of four or more images")
    noise = np.sqrt(np.nan_to_num(squares, nan=np.nanmean(squares))) / cloud.sample.counts
    return np.asarray(noise * cloud.design_effects)


class Quadratic:
    """The error of Σ form[a, b] μ_a·μ_b + Σ spread_weights[c] tr Σ_c, by the delta method.

    A row moves its class's mean by its residual over n_c, and tr Σ_c by its squared residual over
    n_c − 1. The means' own noise adds 2 Σ form[a, b]² √(tr Σ_a² tr Σ_b²)/(n_a n_b) at second order.
    """

    def __init__(self, cloud: Cloud, form: np.ndarray, spread_weights: np.ndarray) -> None:
        counts, codes = cloud.sample.counts, cloud.sample.codes
        self.cloud, self.form, rows, means = cloud, form, cloud.centred, cloud.means
        xp = get_namespace(rows)
        pull = 2 * (to_device_of(rows, form) @ means) / to_device_of(rows, counts[:, None])
        pulled = [xp.linalg.vecdot(rows[chunk], pull[codes[chunk]]) for chunk in pieces(rows)]
        self.influence = to_numpy(xp.concat(pulled) - xp.linalg.vecdot(means, pull)[codes])
        self.influence += (spread_weights / np.maximum(counts - 1, 1))[codes] * cloud.residual_norms

    def variance(self) -> float:
        noise = mean_noise(self.cloud)
        second_order = float(2 * noise @ self.form**2 @ noise)
        # The noise in the estimated means enters the first-order term twice over.
        sample = self.cloud.sample
        squares = compute_squared_influences(sample, self.influence)
        factor = max(
            _student_factor(squares), sample.groups.compute_student_factor() if sample.groups else 1
        )
        return float(max(squares.sum() - second_order, second_order) * factor)


def _student_factor(squares: np.ndarray) -> float:
    """Where a few images make most of a variance, it is itself uncertain (Satterthwaite)."""
    if not (spread := len(squares) * squares.var()):
        return 1.0
    return float((stdtrit(2 * squares.sum() ** 2 / spread, 0.975) / Z) ** 2)


def total_traces(cloud: Cloud) -> tuple[float, float]:
    """Unbiased (tr Σ)² and tr Σ² of all rows: what a class has under shuffled labels."""
    if cloud.size < 4:
        raise Undefined("needs four images")
    squared_trace, square = Moments(cloud.spectrum.gram[None], cloud.norms[None]).traces()
    if min(squared_trace[0], square[0]) <= 0:
        raise Undefined("too few distinct images")
    return float(squared_trace[0]), float(square[0])


def shuffled_distance_ratios(cloud: Cloud) -> np.ndarray:
    """Quantiles of a squared distance between shuffled classes' means, over its expectation."""
    squared_trace, square = total_traces(cloud)
    freedom = squared_trace / square
    return np.asarray(chdtri(freedom, (np.arange(200) + 0.5) / 200) / freedom)
