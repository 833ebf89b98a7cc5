"""Finds features that are copies: equal, equal up to rounding, or far nearer than chance."""

import numpy as np

from tgo.duplicates import have_different_labels
from tgo.geometry.backend import (
    Array,
    compute_row_keys,
    find_top_k,
    get_namespace,
    sum_squares,
    to_float64,
    to_numpy,
)
from tgo.geometry.copies import equal_pairs, near_pairs, originals
from tgo.geometry.spectrum import pieces, squared_norms
from tgo.geometry.threads import map_threads

CROWD = 4  # a copy is much nearer than this neighbour
NEAREST_SHARE = 0.3  # at most this share of its distance
FALSE_PAIRS = 0.01  # that chance may bring so near, in the whole sample
ROUNDING = 1e-3  # share of the usual distance between two rows
QUERIES, NEIGHBOURS = 128, 20
FEWEST_DISTINCT = 0.05  # below this share, equal rows are collapsed or coarse features


def find_originals(deep: Array, shallow: Array, labels: np.ndarray) -> np.ndarray:
    """For each row, the first that it copies in both layers: itself, if it is no copy.

    Rows with different labels are copies only if they are equal up to rounding.

    Args:
        deep, shallow: Two layers' features, each of shape (sample_count, feature_count).
        labels: Class indices, of shape (sample_count, labelling_count).
    """
    count = len(deep)
    exact = equal_pairs(compute_row_keys(deep))
    distinct = np.setdiff1d(np.arange(count), exact[:, 1])
    if len(distinct) <= FEWEST_DISTINCT * count:
        return np.arange(count)
    rows = deep if len(distinct) == count else deep[distinct]
    pairs = np.concatenate([exact, distinct[_near(rows)]])
    if len(pairs) and shallow is not deep:
        gaps, usual = _compute_gaps(shallow, pairs), _sorted_distances(shallow)
        pairs = pairs[
            gaps
            <= max(
                NEAREST_SHARE * np.median(usual[:, min(CROWD, count - 1)]),
                ROUNDING * np.median(usual),
            )
        ]
    for layer in (deep, shallow):
        if (differs_mask := have_different_labels(*labels[pairs.T])).any():
            max_gap = ROUNDING * np.median(_sorted_distances(layer))
            pairs = pairs[~differs_mask | (_compute_gaps(layer, pairs) <= max_gap)]
    first, labels = originals(count, pairs), labels[:, 0]
    # Where a whole class is one point, it has collapsed. That is a finding, and no fault.
    groups = np.unique(np.c_[labels, first], axis=0)
    classes, spread = np.unique(groups[:, 0], return_counts=True)
    whole = np.isin(labels, classes[spread == 1]) & (np.bincount(labels + 1)[labels + 1] > 2)
    return np.where(whole, np.arange(count), first)


def _compute_gaps(rows: Array, pairs: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(squared_norms(to_float64(rows[pairs[:, 0]]) - rows[pairs[:, 1]])))


def _near(rows: Array) -> np.ndarray:
    if len(rows) <= NEIGHBOURS:
        return np.empty((0, 2), int)
    distances = _sorted_distances(rows)
    share = min(NEAREST_SHARE, (FALSE_PAIRS / (len(rows) * CROWD)) ** (1 / _dimension(distances)))
    rounding = min(ROUNDING, share) * np.median(distances[:, NEIGHBOURS])
    reach = max(share * np.median(distances[:, CROWD]), rounding)

    def judge(
        _a: np.ndarray, _b: np.ndarray, distance: np.ndarray, crowd: np.ndarray
    ) -> np.ndarray:
        return np.asarray((distance <= share * crowd) | (distance <= rounding))

    return near_pairs(rows, reach, CROWD, judge, map_threads)


def _sorted_distances(rows: Array) -> np.ndarray:
    """From a few of the rows to their nearest, each starting with itself."""
    queries = to_float64(rows[:: 1 + len(rows) // QUERIES])
    centre = queries.mean(axis=0)
    queries -= centre
    blocks = (rows[chunk] - centre for chunk in pieces(rows, 2**20))
    squares = [sum_squares(block) - 2 * queries @ block.T for block in blocks]
    joined = get_namespace(rows).concat(squares, axis=1)
    nearest = to_numpy(find_top_k(joined, min(NEIGHBOURS + 1, len(rows)))[0])
    return np.sqrt(np.maximum(nearest + squared_norms(queries)[:, None], 0))


def _dimension(distances: np.ndarray) -> float:
    """From how the count of neighbours grows with distance, past those that may be copies.

    In d dimensions, a neighbour comes within a share s of the k-th by chance k·s^d of the time.
    """
    near, far = np.maximum(distances[:, [NEIGHBOURS // 2, NEIGHBOURS]], 1e-300).T
    return float(np.log(2) / max(np.median(np.log(far / near)), 1e-3))
