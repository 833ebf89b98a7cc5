"""What a metric returns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


class Undefined(Exception):
    """Raised with the reason when a number does not exist. It is stored as null."""


@dataclass(frozen=True)
class PerClass:
    """Arrays with one entry per class. An undefined value is NaN and has a note."""

    values: np.ndarray
    n: np.ndarray
    notes: np.ndarray
    bounds: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None

    @property
    def defined(self) -> np.ndarray:
        return np.asarray(self.notes == "")

    def left_out(self) -> str:
        """Which classes a mean over classes lacks, and why. Raises if it lacks them all."""
        reasons, counts = np.unique(self.notes[~self.defined], return_counts=True)
        if not self.defined.any():
            raise Undefined("every class has " + " or ".join(reasons))
        return "; ".join(
            f"{count} of {len(self.notes)} classes left out for {reason}"
            for reason, count in zip(reasons, counts, strict=True)
        )


@dataclass(frozen=True)
class Estimate:
    """Some fields are functions, so that they cost nothing unless asked for."""

    value: float
    interval: Callable[[], tuple[float, float]] | None = None
    chance: Callable[[], float] | None = None
    n: int | None = None  # rows behind the value, where that is not all of them
    note: str = ""
    per_class: PerClass | None = None
    matrix: np.ndarray | None = None
    # How much each row moves the value, to first order. It lets two values be paired.
    influence: Callable[[], np.ndarray] | None = None
