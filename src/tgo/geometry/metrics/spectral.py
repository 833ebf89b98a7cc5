"""The spectrum of the covariance (TGO-I), and its parts between and within classes."""

from functools import cache

import numpy as np

from tgo.formats.metric_info import POSITIVE, SHARE
from tgo.geometry import eigenvalues
from tgo.geometry.backend import (
    to_device_of,
    to_numpy,
)
from tgo.geometry.cloud import Cloud
from tgo.geometry.estimate import Estimate, Undefined
from tgo.geometry.intervals import around
from tgo.geometry.registry import metric
from tgo.geometry.spectrum import ROUNDING, Spectrum
from tgo.geometry.uncertainty import variance_of_sum


@metric(
    "Effective rank", uses_labels=False, bounds=POSITIVE, tier="summary", supports_array_api=True
)
def effective_rank(cloud: Cloud) -> Estimate:
    """The exponential of the spectral entropy: how many directions carry the variance."""
    return _effective_rank(cloud, cloud.spectrum)


@metric("Within-class effective rank", bounds=POSITIVE, supports_array_api=True)
def within_effective_rank(cloud: Cloud) -> Estimate:
    """Effective rank of what is left when each image has its class mean taken off."""
    return _effective_rank(cloud, cloud.within)


@metric(
    "Between-class effective rank",
    needs_classes=True,
    bounds=POSITIVE,
    reference="ceiling",
    supports_array_api=True,
)
def between_effective_rank(cloud: Cloud) -> Estimate:
    """Effective rank of the class means. Its ceiling is one less than their count."""
    weights = to_device_of(cloud.means, np.sqrt(cloud.sample.counts)[:, None])
    values = Spectrum(cloud.means * weights).values
    if values.sum() <= ROUNDING**2 * cloud.norms.sum():
        raise Undefined("the class means coincide")
    ceiling = min(cloud.sample.classes - 1, cloud.width)
    return Estimate(np.exp(eigenvalues.entropy(values)), chance=lambda: ceiling)


@metric("Spectral entropy", uses_labels=False, bounds=POSITIVE, supports_array_api=True)
def spectral_entropy(cloud: Cloud) -> float:
    """Entropy of the shares of variance along the principal axes, in nats."""
    return eigenvalues.entropy(cloud.spectrum.values)


@metric("Stable rank", uses_labels=False, bounds=POSITIVE, supports_array_api=True)
def stable_rank(cloud: Cloud) -> float:
    """Total variance over the variance along the first principal axis."""
    return eigenvalues.stable_rank(cloud.spectrum.values)


@metric("Spectral anisotropy", uses_labels=False, bounds=SHARE, supports_array_api=True)
def spectral_anisotropy(cloud: Cloud) -> float:
    """Share of the variance along the first principal axis."""
    return 1 / eigenvalues.stable_rank(cloud.spectrum.values)


@metric("Participation ratio", uses_labels=False, bounds=POSITIVE, supports_array_api=True)
def participation_ratio(cloud: Cloud) -> float:
    """(Σλ)²/Σλ² over the eigenvalues of the covariance."""
    return eigenvalues.participation_ratio(cloud.spectrum.values)


@metric(
    "Spectral flatness",
    changes_with=("scale",),
    uses_labels=False,
    bounds=SHARE,
    supports_array_api=True,
)
def spectral_flatness(cloud: Cloud) -> float:
    """Geometric over arithmetic mean of the eigenvalues, each at least 1e-12."""
    if cloud.size <= cloud.width:
        raise Undefined("needs more images than features")
    values = cloud.spectrum.values / (cloud.size - 1)
    return eigenvalues.flatness(np.pad(values, (0, cloud.width - len(values))))


@metric(
    "Variance in the PCA projection",
    uses_labels=False,
    bounds=SHARE,
    matrix="images",
    supports_array_api=True,
)
def pca_projection(cloud: Cloud) -> Estimate:
    """Share of the variance along the first two principal axes. The coordinates are kept."""
    values = cloud.spectrum.values[:2]
    coordinates = np.zeros((cloud.size, 2))
    coordinates[:, : len(values)] = to_numpy(cloud.spectrum.basis(axes=slice(2))) * np.sqrt(values)
    return Estimate(values.sum() / cloud.norms.sum(), matrix=coordinates)


def _effective_rank(cloud: Cloud, spectrum: Spectrum) -> Estimate:
    shares = spectrum.values / spectrum.values.sum()
    entropy = eigenvalues.entropy(shares)
    value = float(np.exp(entropy))

    @cache
    def influence() -> np.ndarray:
        """A row adds u² to the logarithm of each eigenvalue, with u its unit component."""
        slopes = -value * shares * (np.log(shares) + entropy)
        return spectrum.leverage(slopes)

    return Estimate(
        value,
        lambda: around(value, variance_of_sum(cloud.sample, influence()), least=1),
        influence=influence,
    )
