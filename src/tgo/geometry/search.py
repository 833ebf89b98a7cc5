"""Brute-force search in float32. It returns squared distances, nearest first."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations_with_replacement, product
from typing import Any

import faiss
import numpy as np

from tgo.geometry.backend import (
    Array,
    find_top_k,
    get_chunk_size,
    get_device,
    get_free_memory,
    get_max_workers,
    get_namespace,
    is_numpy,
    sum_squares,
    to_device_of,
    to_numpy,
)
from tgo.geometry.cores import without_openmp
from tgo.geometry.spectrum import runs
from tgo.geometry.threads import map_threads

TILE = 600  # rows on each side of one product, which then stays in a CPU's cache
CHUNKS_PER_DEVICE_TILE = 16
EXCLUDED_DISTANCE = 1e30  # finite, because FAISS's heaps do not admit infinity
MAX_FAISS_GPU_K = 1024  # FAISS's GPU_MAX_SELECTION_K, in its smaller builds
FAISS_GPU_BYTES = 2**31  # for its handles and its tiles of distances
_FAISS_GPU_LOCK = threading.Lock()  # FAISS's GPU resources serve one thread at a time

Found = tuple[np.ndarray, np.ndarray]  # distances and rows
# Turns a tile of squared distances, between these rows and columns, into other distances.
Derived = Callable[[Array, slice, slice], Array]


def search(
    base: Array,
    k: int,
    queries: Array | None = None,
    derived: Sequence[Derived] = (),
    group_indices: np.ndarray | None = None,
) -> list[Found]:
    """Find the `k` nearest rows of `base` for each query.

    Args:
        base: float32 array of shape (row_count, feature_count). It determines the device.
        queries: float32 array of shape (query_count, feature_count). If None, each row of `base`
            is a query, and finds itself.
        derived: Further distances to search by, each computed from the same product.
        group_indices: Shape (row_count,), only without `queries`. Rows of one group do not find
            each other. `k` must not exceed the number of rows outside any group.

    Returns:
        For the Euclidean and then each derived distance, host arrays of shape (query_count, k).
    """
    is_symmetric, queries = queries is None, base if queries is None else queries
    if (
        not derived
        and group_indices is None
        and (result := _search_with_faiss_gpu(base, queries, k))
    ):
        return [result]

    # On a CPU, FAISS selects and NumPy multiplies: the BLAS inside FAISS's wheels predates current
    # processors, and runs at a fifth of the rate on them.
    selectors: list[_Heaps | _DeviceTopK]
    if is_numpy(base):
        side, selectors = TILE, [_Heaps(len(queries), k) for _ in range(1 + len(derived))]
    else:
        side = math.isqrt(CHUNKS_PER_DEVICE_TILE * get_chunk_size(base, 0))
        selectors = [_DeviceTopK(queries, k) for _ in range(1 + len(derived))]
    query_norms, base_norms = sum_squares(queries), sum_squares(base)
    groups = None if group_indices is None else to_device_of(base, group_indices)

    def visit(tile: Sequence[slice]) -> None:
        rows, columns = tile
        squares = (-2 * queries[rows]) @ base[columns].T
        squares += query_norms[rows, None]
        squares += base_norms[columns]
        tiles = [squares, *(derive(squares, rows, columns) for derive in derived)]
        for selector, distances in zip(selectors, tiles, strict=True):
            if groups is not None:
                distances[groups[rows, None] == groups[columns]] = EXCLUDED_DISTANCE
            selector.add(distances, rows, columns)
            if is_symmetric and rows != columns:  # half the tiles serve all
                selector.add(distances.T, columns, rows)

    sides = runs(len(queries), side)
    if is_symmetric:
        tiles = list(combinations_with_replacement(sides, 2))
    else:
        tiles = list(product(sides, runs(len(base), side)))
    # Along the diagonals, so that tiles that run together seldom wait for the same heaps.
    tiles.sort(key=lambda tile: tile[1].start - tile[0].start)
    map_threads(visit, tiles, get_max_workers(base))
    return [selector.sorted() for selector in selectors]


def _search_with_faiss_gpu(base: Array, queries: Array, k: int) -> Found | None:
    """Return None unless `base` is on a CUDA device on which faiss-gpu can run this search."""
    device = get_device(base) or ""
    device_type, _, device_index = device.partition(":")
    if not (device_type == "cuda" and k <= MAX_FAISS_GPU_K and faiss.get_num_gpus()):
        return None
    if get_free_memory(device) < FAISS_GPU_BYTES + base.nbytes + queries.nbytes:
        return None  # FAISS aborts the process if it cannot start
    try:
        with _FAISS_GPU_LOCK:
            arrays = to_numpy(queries), to_numpy(base)
            squares, indices = faiss.knn_gpu(
                _get_faiss_resources(), *arrays, k, device=int(device_index)
            )
    except RuntimeError as error:
        if "allocMemory" not in str(error):
            raise
        return None
    return squares, indices


class _DeviceTopK:
    """Each query's nearest rows so far, on a device."""

    def __init__(self, queries: Array, k: int) -> None:
        self.xp, self.k = get_namespace(queries), k
        shape, device = (len(queries), k), queries.device
        self.distances = self.xp.full(shape, np.inf, dtype=queries.dtype, device=device)
        self.indices = self.xp.zeros(shape, dtype=self.xp.int64, device=device)

    def add(self, distances: Array, rows: slice, columns: slice) -> None:
        """Merge the `distances` from the queries `rows` to the base rows `columns`."""
        smallest, indices = find_top_k(distances, min(self.k, distances.shape[1]))
        merged_distances = self.xp.concat([self.distances[rows], smallest], axis=1)
        merged_indices = self.xp.concat([self.indices[rows], indices + columns.start], axis=1)
        self.distances[rows], order = find_top_k(merged_distances, self.k)
        self.indices[rows] = self.xp.take_along_axis(merged_indices, order, axis=1)

    def sorted(self) -> Found:
        return to_numpy(self.distances), to_numpy(self.indices)


class _Heaps:
    """Each row's nearest so far."""

    @without_openmp()
    def __init__(self, rows: int, k: int) -> None:
        self.best = faiss.ResultHeap(rows, k)
        self.turns = {side.start: threading.Lock() for side in runs(rows, TILE)}

    @without_openmp()
    def add(self, distances: np.ndarray, rows: slice, columns: slice) -> None:
        distances = np.ascontiguousarray(distances)
        height, width = distances.shape
        with self.turns[rows.start]:
            if (self.best.I[rows.start] < 0).all() and width >= self.best.k:
                self._admit_only_the_nearest(distances, rows)
            self.best.heaps.addn(
                width, faiss.swig_ptr(distances), columns.start, rows.start, height
            )

    def _admit_only_the_nearest(self, distances: np.ndarray, rows: slice) -> None:
        """Empty heaps would take in four times as many as stay. Their bar starts just above the
        tile's k-th distance instead."""
        kth = np.partition(distances, self.best.k - 1)[:, self.best.k - 1, None]
        self.best.D[rows] = kth + np.abs(kth) * 1e-6 + 1e-30

    @without_openmp()
    def sorted(self) -> Found:
        self.best.finalize()
        return self.best.D, self.best.I


@cache
def _get_faiss_resources() -> Any:
    """By default FAISS would keep 1.5 GB of the card and 256 MB of pinned memory, per process."""
    resources = faiss.StandardGpuResources()
    resources.noTempMemory()
    resources.setPinnedMemory(0)
    return resources
