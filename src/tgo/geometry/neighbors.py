"""Exact nearest neighbours.

The search works in float32, where a large offset or a few huge dimensions drown the distances. So
points are centred first, and any row whose answer float32 cannot vouch for is settled in float64.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tgo.geometry.backend import (
    Array,
    find_top_k,
    get_chunk_size,
    get_max_workers,
    get_namespace,
    sum_squares,
    to_device_of,
    to_float64,
    to_numpy,
)
from tgo.geometry.search import Found, search
from tgo.geometry.spectrum import pieces, runs, single, squared_norms
from tgo.geometry.threads import map_threads

MIN_REFINED_ROW_COUNT = 48  # rows that are searched again together; more on a device
SPARE = 4  # candidates past the last neighbour, one of them for the row itself
LARGEST_COSINE_ERROR = 1e-4
SHORTEST = 1e-3  # of the largest centred row: a product of shorter rows is all rounding

Among = np.ndarray | slice  # each query's own candidates, or every point
Exact = Callable[[np.ndarray, Among], Array]  # these queries' squared distances to them


class Graph(NamedTuple):
    """Queries × neighbours, nearest first."""

    found: np.ndarray
    squares: np.ndarray  # of the distances


def nearest(
    points: Array,
    cuts: Sequence[int],
    queries: Array | None = None,
    group_indices: np.ndarray | None = None,
) -> Graph:
    """From centred float64 rows.

    The first k are exactly the k nearest for each k in `cuts`. Distances have float32 accuracy.
    Without `queries`, each point is a query and is not its own neighbour. With `group_indices`,
    no point of its group is.
    """
    norms = squared_norms(points if queries is None else queries)
    unit = np.sqrt(norms.max() or 1.0)  # keeps squares within float32's range
    asked = None if queries is None else single(queries, unit)
    count = _count_candidates(max(cuts), len(points), group_indices)
    (found,) = search(single(points, unit), count, asked, group_indices=group_indices)
    graph = _as_graph(found, unit**2, own=queries is None and group_indices is None)
    error = _rounding(points) * (norms[:, None] + graph.squares)
    return _settled(graph, cuts, error, _exact_squares(points, queries, group_indices), points)


def nearest_and_most_alike(
    points: Array,
    centred: Array,
    cuts: Sequence[int],
    voters: int,
    group_indices: np.ndarray | None = None,
) -> tuple[Graph, Graph]:
    """The Euclidean graph, and that of the rows' directions, from one product of the rows.

    For rows of lengths a and b at a distance d, the directions' is √((d² − (a − b)²)/(a b)).
    """
    norms = squared_norms(centred)
    unit = np.sqrt(norms.max() or 1.0)
    chunks = (to_float64(points[rows]) for rows in pieces(points))
    lengths = np.sqrt(np.concatenate([*map(squared_norms, chunks)]))
    if lengths.min() < SHORTEST * unit:
        directions = points / to_device_of(points, lengths[:, None])
        directions -= directions.mean(axis=0)
        return nearest(centred, cuts, None, group_indices), nearest(
            directions, [voters], None, group_indices
        )
    lengths /= unit
    xp, device_lengths = get_namespace(centred), to_device_of(centred, lengths)
    surplus = single(device_lengths - lengths.mean(), 1)
    shares = single(device_lengths.min() / device_lengths, 1)

    def between_directions(squares: Array, rows: slice, columns: slice) -> Array:
        tile = surplus[rows, None] - surplus[columns]
        xp.subtract(squares, xp.square(tile, out=tile), out=tile)
        tile *= shares[rows, None]
        tile *= shares[columns]
        return tile

    def exactly_between_directions(rows: np.ndarray, among: Among) -> Array:
        own, others = device_lengths[rows, None], device_lengths[among]
        return (exact(rows, among) / unit**2 - (own - others) ** 2) / own / others

    count = _count_candidates(max(*cuts, voters), len(centred), group_indices)
    exact = _exact_squares(centred, None, group_indices)
    by_distance, by_angle = search(
        single(centred, unit), count, None, [between_directions], group_indices
    )
    near = _as_graph(by_distance, unit**2, own=group_indices is None)
    alike = _as_graph(by_angle, lengths.min() ** -2.0, own=group_indices is None)
    rounding = _rounding(centred)
    # A distance's error follows the two rows' centred norms, which bound that of the directions.
    reach = norms / unit**2 / lengths
    error = rounding * (reach / lengths.min() + reach.max() / lengths)[:, None] / 2
    error = np.where(error > LARGEST_COSINE_ERROR, np.inf, error) + rounding * alike.squares
    return (
        _settled(near, cuts, rounding * (norms[:, None] + near.squares), exact, centred),
        _settled(alike, [voters], error, exactly_between_directions, centred),
    )


def two_nearest_distances(points: Array, found: np.ndarray | None = None) -> np.ndarray:
    """Each row's distances to its first two neighbours, from differences in float64."""
    found = nearest(points, [2])[0] if found is None else found
    squares = [squared_norms(points[found[own, :2]] - points[own, None]) for own in pieces(points)]
    return np.sqrt(np.sort(np.concatenate(squares)))


def _count_candidates(neighbor_count: int, row_count: int, group_indices: np.ndarray | None) -> int:
    excluded_count = 0 if group_indices is None else int(np.bincount(group_indices).max())
    return min(neighbor_count + SPARE, row_count - excluded_count)


def _rounding(points: Array) -> float:
    return float(2 * np.sqrt(points.shape[1] + 16) * np.finfo(np.float32).eps)


def _as_graph(result: Found, factor: float, own: bool = True) -> Graph:
    squares, found = result
    if own:
        is_self = found == np.arange(len(found))[:, None]
        is_self[~is_self.any(axis=1), -1] = True  # crowded out by its duplicates
        squares, found = (a[~is_self].reshape(len(a), -1) for a in (squares, found))
    return Graph(found, squares.astype(np.float64) * factor)


def _exact_squares(points: Array, queries: Array | None, group_indices: np.ndarray | None) -> Exact:
    norms, asked = sum_squares(points), points if queries is None else queries

    def squares_from(rows: np.ndarray, among: Among) -> Array:
        if isinstance(among, np.ndarray):
            return sum_squares(points[among] - asked[rows, None])
        squares = (-2 * asked[rows]) @ points.T
        squares += norms
        squares += sum_squares(asked[rows])[:, None]
        if group_indices is not None:
            squares[to_device_of(squares, group_indices[rows, None] == group_indices)] = np.inf
        elif queries is None:
            squares[np.arange(len(rows)), rows] = np.inf
        return squares

    return squares_from


def _settled(
    graph: Graph, cuts: Sequence[int], error: np.ndarray, exact: Exact, points: Array
) -> Graph:
    """Takes exact distances for the rows that have a gap within the error at one of the cuts."""
    doubtful = np.isinf(error).any(axis=1)
    for cut in (cut for cut in cuts if cut < graph.found.shape[1]):
        doubtful |= graph.squares[:, cut] - graph.squares[:, cut - 1] <= error[:, cut]
    found, squares = (values[:, : max(cuts)].copy() for values in graph)
    # Where a candidate is clearly too far, so is every point that is no candidate.
    enclosed = (graph.squares - squares[:, -1:] > error).any(axis=1)

    def settle(rows: np.ndarray) -> None:
        few = enclosed[rows].all()
        true = exact(rows, graph.found[rows] if few else slice(None))
        squares[rows], best = map(to_numpy, find_top_k(true, found.shape[1]))
        found[rows] = np.take_along_axis(graph.found[rows], best, 1) if few else best

    chunks = []
    candidate_size = graph.found.shape[1] * points.shape[1]
    for row_mask, values_per_row in ((~enclosed, len(points)), (enclosed, candidate_size)):
        rows = np.flatnonzero(doubtful & row_mask)
        step = max(MIN_REFINED_ROW_COUNT, get_chunk_size(points, 0) // max(1, values_per_row))
        chunks += [rows[run] for run in runs(len(rows), step)]
    map_threads(settle, chunks, get_max_workers(points))
    return Graph(found, squares)
