"""The spectrum over all tokens (TGO-I), and how tokens vary together (TGO-II)."""

import numpy as np

from tgo.formats.metric_info import POSITIVE, SHARE
from tgo.geometry import eigenvalues
from tgo.geometry.estimate import Undefined
from tgo.geometry.registry import metric
from tgo.geometry.tokens import Tokens


@metric("Effective rank of all tokens", shape="tokens", bounds=POSITIVE)
def token_effective_rank(tokens: Tokens) -> float:
    """Effective rank of the covariance over all tokens of all images."""
    return float(np.exp(eigenvalues.entropy(tokens.spectrum)))


@metric("Spectral entropy of all tokens", shape="tokens", bounds=POSITIVE)
def token_spectral_entropy(tokens: Tokens) -> float:
    """Spectral entropy of the covariance over all tokens of all images."""
    return eigenvalues.entropy(tokens.spectrum)


@metric("Stable rank of all tokens", shape="tokens", bounds=POSITIVE)
def token_stable_rank(tokens: Tokens) -> float:
    """Stable rank of the covariance over all tokens of all images."""
    return eigenvalues.stable_rank(tokens.spectrum)


@metric("Spectral anisotropy of all tokens", shape="tokens", bounds=SHARE)
def token_spectral_anisotropy(tokens: Tokens) -> float:
    """Share of the variance of all tokens that lies along their first principal axis."""
    return 1 / eigenvalues.stable_rank(tokens.spectrum)


@metric("Participation ratio of all tokens", shape="tokens", bounds=POSITIVE)
def token_participation_ratio(tokens: Tokens) -> float:
    """Participation ratio of the covariance over all tokens of all images."""
    return eigenvalues.participation_ratio(tokens.spectrum)


@metric("Spectral flatness of all tokens", shape="tokens", changes_with=("scale",), bounds=SHARE)
def token_spectral_flatness(tokens: Tokens) -> float:
    """Spectral flatness of the covariance over all tokens of all images."""
    return eigenvalues.flatness(tokens.spectrum)


@metric("Token coupling", shape="tokens", changes_with=("shift", "rotation"), bounds=SHARE)
def token_coupling(tokens: Tokens) -> float:
    """The off-diagonal share of the token × token covariance, in absolute value."""
    if tokens.spectrum.any() and tokens.covariance is None:
        raise Undefined("the layer has too many tokens to keep their covariance")
    magnitudes = np.abs(np.asarray(tokens.covariance))
    if not magnitudes.any():
        raise Undefined("no token varies over its features")
    return float(1 - magnitudes.trace() / magnitudes.sum())
