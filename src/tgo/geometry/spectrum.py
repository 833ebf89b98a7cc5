"""Principal axes of centred rows, through whichever Gram matrix is smaller."""

import numpy as np

from tgo.geometry.backend import (
    Array,
    get_chunk_size,
    get_namespace,
    sum_squares,
    to_device_of,
    to_numpy,
)
from tgo.geometry.cached import cached

ROUNDING = 1e-13  # eigenvalues below this share of the largest are float64 noise
CANCELLED = 1e-3  # a difference that leaves less than this share is worked out afresh


def squared_norms(rows: Array) -> np.ndarray:
    """Return the squared norms along the last axis, on the host."""
    return to_numpy(sum_squares(rows))


def single(values: Array, unit: float) -> Array:
    """As float32, in a unit that keeps them within its range."""
    xp = get_namespace(values)
    output = xp.empty(values.shape, dtype=xp.float32, device=values.device)
    return xp.multiply(values, float(1 / unit), out=output)


def runs(count: int, length: int) -> list[slice]:
    return [slice(start, start + length) for start in range(0, count, length)]


def pieces(rows: Array, values: int = 2**16) -> list[slice]:
    """Return slices of rows with about `values` values each, or a device's chunk size."""
    return runs(len(rows), max(1, get_chunk_size(rows, values) // rows.shape[1]))


def components_to_reach(values: np.ndarray, share: float) -> np.ndarray:
    """The fewest leading eigenvalues whose sum is `share` of the whole, along the last axis."""
    running = np.cumsum(values, axis=-1)
    return np.asarray(np.sum(running < share * running[..., -1:], axis=-1) + 1)


def unit_columns(centred: Array) -> Array:
    """Centred rows with each column scaled to unit variance. A constant column stays constant."""
    return centred * (1 / _scales(centred, 0.0))


def standardise(rows: Array) -> tuple[Array, Array]:
    """Centres and scales the columns in place. Returns their means and scales."""
    mean = rows.mean(axis=0, keepdims=True)
    rows -= mean
    scale = _scales(rows, mean)
    rows *= 1 / scale
    return mean, scale


def _scales(centred: Array, mean: Array) -> Array:
    """Standard deviations, and infinity where all that varies is the rounding of the mean."""
    xp = get_namespace(centred)
    scale = xp.sqrt(sum_squares(centred, axis=-2)[..., None, :] / centred.shape[-2])
    return xp.where(scale > ROUNDING * abs(mean), scale, np.inf)


class Scatter:
    """Principal axes from rowsᵀ rows alone."""

    tall = True

    def __init__(self, gram: Array) -> None:
        self.gram = gram

    @cached
    def _eigen(self) -> tuple[np.ndarray, Array]:
        xp = get_namespace(self.gram)
        negated, vectors = xp.linalg.eigh(-self.gram)  # so that the largest come first
        negated = to_numpy(negated)
        kept = int(np.count_nonzero(negated < ROUNDING * negated[0]))
        return -negated[:kept], vectors[:, :kept]

    @property
    def values(self) -> np.ndarray:
        """The scatter along each axis that has any, largest first."""
        return self._eigen[0]

    @property
    def axes(self) -> Array:
        """Features × axes."""
        return self._eigen[1]


class Spectrum(Scatter):
    """Of rows that are at hand. Wide ones go through rows rowsᵀ, which is smaller."""

    def __init__(self, rows: Array) -> None:
        self._rows, self.tall = rows, rows.shape[0] >= rows.shape[1]
        # Each row is its stored one plus the offset of its group.
        self._offsets = get_namespace(rows).zeros_like(rows[:1])
        self._groups = np.zeros(len(rows), int)

    def shifted(self, offset: Array) -> Spectrum:
        """Of these centred rows plus an offset."""
        return self._moved(offset[None], self._groups, sign=1)

    def within(self, means: Array, groups: np.ndarray) -> Spectrum:
        """Of each row less the mean of its group."""
        return self._moved(-means, groups, sign=-1)

    def _moved(self, offsets: Array, groups: np.ndarray, sign: int) -> Spectrum:
        """The Gram matrix gains or loses that of the offsets, so tall rows need no new product."""
        assert not self._offsets.any()
        if self.tall:
            moved = Spectrum(self._rows)
            moved._offsets, moved._groups = offsets, groups
            weights = to_device_of(offsets, sign * np.bincount(groups))
            moved.gram = self.gram + (weights * offsets.T) @ offsets
            if moved.gram.trace() > CANCELLED * self.gram.trace():
                return moved
        return Spectrum(self._rows + offsets[groups])

    @cached
    def gram(self) -> Array:
        return self._rows.T @ self._rows if self.tall else self._rows @ self._rows.T

    @cached
    def singular_values(self) -> Array:
        """The square roots of `values`, on the device."""
        return to_device_of(self._rows, np.sqrt(self.values))

    @cached
    def axes(self) -> Array:
        vectors = self._eigen[1]
        return vectors if self.tall else self._rows.T @ (vectors / self.singular_values)

    def basis(self, axes: slice = slice(None)) -> Array:
        """Rows × axes, with orthonormal columns: the principal components at unit length."""
        vectors = self._eigen[1]
        if not self.tall:
            return vectors[:, axes]
        whitening = vectors[:, axes] / self.singular_values[axes]
        components = self._rows @ whitening
        if self._offsets.any():
            components += (self._offsets @ whitening)[self._groups]
        return components

    def leverage(self, weights: np.ndarray) -> np.ndarray:
        """For each row, the weighted sum of its squared unit components, to float32 accuracy."""
        values, vectors = self._eigen
        xp, device_weights = get_namespace(vectors), to_device_of(vectors, weights)
        if not self.tall:
            return to_numpy(vectors**2 @ device_weights)
        unit, whitening = np.sqrt(values[0]), vectors / self.singular_values
        shifts, narrow = single(self._offsets @ whitening, 1), single(whitening, 1 / unit)

        def compute_chunk(rows: slice) -> Array:
            components = single(self._rows[rows], unit) @ narrow
            components += shifts[self._groups[rows]]
            components *= components
            return xp.matmul(components, device_weights)

        return to_numpy(xp.concat([compute_chunk(rows) for rows in pieces(self._rows, 2**18)]))
