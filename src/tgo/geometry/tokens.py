"""What extraction kept of one layer's tokens."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tgo.formats.features import PER_IMAGE
from tgo.geometry.estimate import Undefined


@dataclass(frozen=True)
class Tokens:
    statistics: Mapping[str, np.ndarray]  # by their kind in the feature store

    @property
    def spectrum(self) -> np.ndarray:
        """Eigenvalues of the feature covariance over all tokens of all images."""
        if "token_spectrum" not in self.statistics:
            raise Undefined("no statistics of this layer's tokens were kept")
        if not self.statistics["token_spectrum"].any():
            raise Undefined("every token is the same in this layer")
        return self.statistics["token_spectrum"].astype(np.float64)

    @property
    def covariance(self) -> np.ndarray | None:
        """Token × token, averaged over images."""
        return self.statistics.get("token_covariance")

    def per_image(self, kind: str, otherwise: str) -> np.ndarray:
        """Images × heads, or × 1. `otherwise` says why the layer would lack it."""
        if PER_IMAGE + kind not in self.statistics:
            raise Undefined(otherwise)
        return self.statistics[PER_IMAGE + kind].astype(np.float64)
