"""Values with errors that remember their images, so that any difference is a paired one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist

import numpy as np

from tgo.formats.pairing import BUCKETS

Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Quantity:
    value: float
    own_variance: float  # the part of its error that is taken to be independent of any other's
    shared: np.ndarray = field(default_factory=lambda: np.zeros(BUCKETS))  # see formats/pairing.py
    picked_from: int = 1  # how many candidates it was the most extreme of
    at: str = ""  # its checkpoint or layer

    @property
    def error(self) -> float:
        return float(np.sqrt(self.shared @ self.shared + self.own_variance))

    def __add__(self, other: Quantity) -> Quantity:
        return Quantity(
            self.value + other.value,
            self.own_variance + other.own_variance,
            self.shared + other.shared,
            self.picked_from * other.picked_from,
        )

    def __sub__(self, other: Quantity) -> Quantity:
        return self + other * -1

    def __mul__(self, factor: float) -> Quantity:
        variance, shared = self.own_variance * factor**2, self.shared * factor
        return replace(self, value=self.value * factor, own_variance=variance, shared=shared)

    def __str__(self) -> str:
        return f"{self.value:.3g} at {self.at}"

    def among(self, candidates: int) -> Quantity:
        return replace(self, picked_from=candidates)

    def bounds(self) -> tuple[float, float]:
        """95%, widened by Bonferroni's rule for having been picked."""
        margin = NormalDist().inv_cdf(1 - 0.025 / self.picked_from) * self.error
        return self.value - margin, self.value + margin


def mean_of(quantities: Sequence[Quantity], at: str = "") -> Quantity:
    """Errors that cannot be paired still come from the same images, so they may add up in full."""
    own = np.mean([np.sqrt(quantity.own_variance) for quantity in quantities]) ** 2
    shared = np.mean([quantity.shared for quantity in quantities], axis=0)
    return Quantity(float(np.mean([q.value for q in quantities])), float(own), shared, at=at)
