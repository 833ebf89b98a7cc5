"""Scores by which people choose a backbone without training on it."""

from functools import cache

import numpy as np

from tgo.formats.metric_info import POSITIVE
from tgo.geometry import eigenvalues
from tgo.geometry.backend import (
    Array,
    get_namespace,
    to_device_of,
    to_numpy,
)
from tgo.geometry.cloud import Cloud
from tgo.geometry.estimate import Estimate, PerClass, Undefined
from tgo.geometry.intervals import around
from tgo.geometry.registry import metric
from tgo.geometry.spectrum import runs
from tgo.geometry.uncertainty import variance_of_sum

# Of α/β, as multiples of the smallest and the largest squared singular value.
LOWEST_RATIO, HIGHEST_RATIO = 1e-6, 1e5
STEP = 0.04  # in its logarithm; the evidence at the best step is within 1e-4 of the maximum
AT_ONCE = 128  # ratios
MIN_SAMPLES_PER_FEATURE = 5  # for the interval of RankMe


@metric(
    "RankMe",
    changes_with=("shift",),
    uses_labels=False,
    better="higher",
    bounds=POSITIVE,
    source="Garrido et al., 2023",
    supports_array_api=True,
)
def rankme(cloud: Cloud) -> Estimate:
    """How many directions the features use, which needs no labels.

    The exponential of the entropy of their singular values, uncentred (Garrido et al., 2023).
    """
    spectrum = cloud.space.uncentred
    shares = np.sqrt(spectrum.values) / np.sqrt(spectrum.values).sum()
    entropy = eigenvalues.entropy(shares)
    value = float(np.exp(entropy))

    @cache
    def influence() -> np.ndarray:
        """A row adds u² to the log of a squared singular value, and half that to its root's."""
        return spectrum.leverage(-value * shares * (np.log(shares) + entropy) / 2)

    def compute_interval() -> tuple[float, float]:
        # With fewer, one row moves the smallest singular values by more than its influence says.
        if cloud.size < MIN_SAMPLES_PER_FEATURE * cloud.width:
            raise Undefined(f"needs {MIN_SAMPLES_PER_FEATURE} images per feature")
        return around(value, variance_of_sum(cloud.sample, influence()), least=1)

    return Estimate(value, compute_interval, influence=influence)


@metric(
    "LogME",
    changes_with=("shift",),
    needs_classes=True,
    better="higher",
    source="You et al., 2021",
    supports_array_api=True,
)
def logme(cloud: Cloud) -> Estimate:
    """How well a Bayesian linear model explains the classes, per image (You et al., 2021).

    For a class's 0/1 vector y, it is the maximum over α and β of ln N(y; 0, XXᵀ/α + I/β)/N. With
    r = α/β and X = UΣVᵀ, the best β is N/q for q = yᵀy − Σ (uᵀy)² σ²/(σ² + r), which leaves
    −(ln(2π q/N) + 1 + Σ ln(1 + σ²/r)/N)/2 to be searched over r alone. That holds for N < d too.
    """
    spectrum, counts, means = cloud.space.uncentred, cloud.sample.counts, cloud.means
    lowest, highest = np.log(spectrum.values[[-1, 0]] * [LOWEST_RATIO, HIGHEST_RATIO])
    ratios = to_device_of(means, np.exp(np.arange(lowest, highest, STEP)))
    xp, sizes = get_namespace(means), to_device_of(means, counts)
    squares = to_device_of(means, spectrum.values[:, None])
    aligned = (((means + cloud.origin) * sizes[:, None]) @ spectrum.axes) ** 2 / squares.T
    outside = (sizes - aligned.sum(axis=1)).clip(min=0) * (len(squares) < cloud.size)

    def best_among(ratios: Array) -> np.ndarray:
        misfit = outside[:, None] + aligned @ (ratios / (squares + ratios))
        complexity = xp.log1p(squares / ratios).sum(axis=0) / cloud.size
        costs = xp.log(2 * np.pi * misfit / cloud.size) + 1 + complexity
        return to_numpy(-xp.min(costs, axis=1) / 2)

    values = np.max([best_among(ratios[run]) for run in runs(len(ratios), AT_ONCE)], axis=0)
    return Estimate(values.mean(), per_class=PerClass(values, counts, np.full(len(counts), "")))
