"""Classes of equal size stacked into one array, so that one call decomposes them all."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tgo.geometry.backend import (
    Array,
    compute_eigenvalues,
    get_namespace,
    to_device_of,
    to_numpy,
)
from tgo.geometry.cached import cached
from tgo.geometry.spectrum import squared_norms

JACKKNIFE_GROUPS = 10


@dataclass(frozen=True)
class Moments:
    """Of each class's centred rows: the smaller Gram matrix and the squared row norms."""

    gram: Array
    norms: np.ndarray

    @cached
    def eigenvalues(self) -> np.ndarray:
        return np.maximum(compute_eigenvalues(self.gram)[:, ::-1], 0)

    def traces(self) -> tuple[np.ndarray, np.ndarray]:
        """Unbiased estimates of (tr Σ)² and tr Σ². They need four rows."""
        sums = self.norms.sum(axis=1), squared_norms(self.norms)
        return _traces(self.norms.shape[1], *sums, squared_norms(self.gram).sum(axis=1))


def _traces(n: int, t: np.ndarray, s: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the sums of the squared norms, of their squares, and of the Gram matrix's squares."""
    ways = n * (n - 1) * (n - 2) * (n - 3)
    squared_trace = ((n * n - 3 * n + 1) * t**2 + 2 * f - n * (n - 1) * s) / ways
    return squared_trace, ((n - 1) * (n - 2) * f - n * (n - 1) * s + t**2) / ways


class Stack:
    def __init__(self, classes: np.ndarray, rows: Array) -> None:
        """`rows` is classes × size × features, each class centred and in random order."""
        self.classes, self.rows = classes, rows
        self.size = rows.shape[1]
        self.wide = self.size <= rows.shape[2]

    @cached
    def moments(self) -> Moments:
        rows = self.rows
        return Moments(rows @ rows.mT if self.wide else rows.mT @ rows, squared_norms(rows))

    def without(self, dropped: slice) -> Moments:
        """The moments with some rows dropped and the rest centred again, at no new product."""
        gram, kept = self.moments.gram, np.delete(np.arange(self.size), dropped)
        if self.wide:
            xp = get_namespace(gram)
            gram = xp.concat([gram[:, : dropped.start], gram[:, dropped.stop :]], axis=1)
            gram = xp.concat([gram[..., : dropped.start], gram[..., dropped.stop :]], axis=2)
            gram -= gram.mean(axis=1, keepdims=True)
            gram -= gram.mean(axis=2, keepdims=True)
            return Moments(gram, to_numpy(xp.linalg.diagonal(gram)))
        gone = self.rows[:, dropped]
        mean = -gone.sum(axis=1, keepdims=True) / len(kept)
        norms = self.moments.norms - 2 * to_numpy(self.rows @ mean.mT)[..., 0] + squared_norms(mean)
        return Moments(gram - gone.mT @ gone - len(kept) * mean.mT @ mean, norms[:, kept])

    def traces_without_each(self) -> tuple[np.ndarray, np.ndarray]:
        """`Moments.traces` for classes × the row that is dropped. It needs five rows."""
        rows, gram, a, n = self.rows, self.moments.gram, self.moments.norms, self.size
        squares = squared_norms(gram) if self.wide else to_numpy((rows @ gram * rows).sum(axis=2))
        pull = to_numpy(rows @ (rows.mT @ to_device_of(rows, a[..., None])))[..., 0]
        t, s, f = (part.sum(axis=1, keepdims=True) for part in (a, a**2, squares))
        m, c = n - 1, n / (n - 1)  # dropping x moves the mean by −x/m, and the scatter by −c xxᵀ
        s = s + 4 * pull / m + (4 * squares + 2 * a * t) / m**2 + (n / m**4 - c**4) * a**2
        return _traces(m, t - c * a, s, f - 2 * c * squares + (c * a) ** 2)

    def jackknife_variance(self, statistic: Callable[[Moments], np.ndarray]) -> np.ndarray:
        """Per class, from dropping a group of rows at a time."""
        groups = min(self.size, JACKKNIFE_GROUPS)
        m = self.size // groups
        replicates = [statistic(self.without(slice(g * m, (g + 1) * m))) for g in range(groups)]
        return np.asarray(
            (self.size - m) ** 2 / (m * self.size) * np.var(replicates, axis=0, ddof=1)
        )
