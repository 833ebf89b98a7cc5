"""Finds rows that are copies of one another, in time that grows about as their number does."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from tgo.geometry.backend import (
    Array,
    get_chunk_size,
    sum_squares,
    to_device_of,
    to_float64,
    to_numpy,
)

PROJECTED = 12  # dimensions in which a k-d tree proposes candidates
DISTORTION = 1.6  # a random projection to so many rarely stretches a distance by more
AT_ONCE = 2**18  # values
MAX_PAIR_CHUNK_SIZE = 2**22

# Takes the pairs' rows, their distances, and each first row's distance to its crowd.
Judge = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
Map = Callable[[Callable[[np.ndarray], np.ndarray], list[np.ndarray]], Iterable[np.ndarray]]


def near_pairs(rows: Array, reach: float, crowd: int, judge: Judge, each: Map = map) -> np.ndarray:
    """Pairs × 2: the rows within `reach` of each other that `judge` takes for copies.

    Rows that are merely of one kind are as near to many others. So the judge also gets the
    distance to the `crowd`-th neighbour, or infinity if that is over four times the reach.
    """
    projected = _project(rows)
    tree, bound = KDTree(projected, balanced_tree=False), DISTORTION * reach + 1e-300

    def suspects_among(own: np.ndarray) -> np.ndarray:
        gaps = tree.query(projected[own], [2], eps=1, distance_upper_bound=bound)[0][:, 0]
        return np.asarray(own[np.isfinite(gaps)])

    def pairs_of(own: np.ndarray) -> np.ndarray:
        found = tree.query(projected[own], crowd + 1, eps=1, distance_upper_bound=4 * bound)[1]
        missing = found == len(rows)
        gaps = rows[np.where(missing, 0, found)] - to_float64(rows[own, None])
        distances = np.where(missing, np.inf, np.sqrt(to_numpy(sum_squares(gaps))))
        place, rank = np.nonzero((distances <= reach) & (found != own[:, None]))
        first, second = own[place], found[place, rank]
        kept = judge(first, second, distances[place, rank], distances.max(axis=1)[place])
        return np.asarray(np.c_[first, second][kept])

    suspects = np.concatenate([*each(suspects_among, _split(np.arange(len(rows)), PROJECTED**2))])
    # The tree's queries run on the host, so a device's chunks stay small enough to share threads.
    chunk_size = min(get_chunk_size(rows, AT_ONCE), MAX_PAIR_CHUNK_SIZE)
    chunks = _split(suspects, rows.shape[1] * (crowd + 1), chunk_size)
    return np.concatenate([*each(pairs_of, chunks)])


def originals(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each row, the first of those that pairs link it with: itself, if it is no copy."""
    graph = coo_array((np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])), (count, count))
    groups = connected_components(graph, directed=False)[1]
    return np.asarray(np.unique(groups, return_index=True)[1][groups])


def equal_pairs(keys: Iterable[object]) -> np.ndarray:
    """Each later row with the first that has its key."""
    first: dict[object, int] = {}
    pairs = [(first.setdefault(key, row), row) for row, key in enumerate(keys)]
    return np.array([pair for pair in pairs if pair[0] != pair[1]], int).reshape(-1, 2)


def _project(rows: Array) -> np.ndarray:
    width = rows.shape[1]
    if width <= PROJECTED:
        return to_numpy(to_float64(rows))
    directions = np.random.default_rng(0).standard_normal((width, PROJECTED)) / np.sqrt(PROJECTED)
    projection = to_device_of(rows, directions)
    chunks = _split(rows, width, get_chunk_size(rows, AT_ONCE))
    return np.concatenate([to_numpy(to_float64(chunk) @ projection) for chunk in chunks])


def _split(rows: Array, values_per_row: int, chunk_size: int = AT_ONCE) -> list[Array]:
    """Split `rows` into one or more chunks of about `chunk_size` values."""
    step = max(1, chunk_size // values_per_row)
    return [rows[start : start + step] for start in range(0, max(1, len(rows)), step)]
