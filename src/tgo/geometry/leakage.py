"""Finds undeclared groups in the neighbor graph, and the accuracy with each held out whole."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tgo.geometry.cloud import Cloud
from tgo.geometry.estimate import Undefined
from tgo.geometry.metrics.accuracy import probe_accuracy
from tgo.geometry.neighbors import Graph
from tgo.geometry.sample import Sample
from tgo.geometry.uncertainty import variance_of_sum

MIN_DISTANCE_JUMP = 1.15  # from a sample's last neighbor in its cluster to the first outside it
LOCAL_NEIGHBOR_COUNT = 5  # links the frames of a long clip, whose distances grow without a jump
MAX_CLASS_FRACTION = 0.5  # a cluster that holds more of a class is that class, not a group
MIN_ACCURACY_DROP = 0.02
MIN_Z_SCORE = 3.0  # other folds also change the accuracy, which the paired variance omits


class GroupLeakage(NamedTuple):
    """The probe's accuracy with random folds, and with the detected clusters held out whole."""

    accuracy: float
    grouped_accuracy: float
    low: float
    high: float
    cluster_count: int
    clustered_sample_count: int


def detect_group_leakage(cloud: Cloud) -> GroupLeakage | None:
    """Return None unless holding out the clusters of `cloud` significantly lowers the accuracy."""
    cluster_indices = find_clusters(cloud.space.graph, cloud.sample)
    sizes = np.bincount(cluster_indices)
    if sizes[sizes > 1].sum() < MIN_ACCURACY_DROP * cloud.size:
        return None
    sample = Sample(cloud.sample.codes, cloud.sample.seed, group_ids=cluster_indices)
    try:
        ungrouped = probe_accuracy(cloud)
        grouped = probe_accuracy(Cloud(cloud.space, sample, cloud.options))
    except Undefined:  # too few samples per class for folds
        return None
    assert ungrouped.influence and grouped.influence and grouped.interval  # noqa: PT018
    # The null hypothesis is that the samples are independent, so they are the unit.
    variance = variance_of_sum(cloud.sample, ungrouped.influence() - grouped.influence())
    if ungrouped.value - grouped.value < max(MIN_ACCURACY_DROP, MIN_Z_SCORE * np.sqrt(variance)):
        return None
    low = high = np.nan
    with suppress(Undefined):  # too few clusters
        low, high = grouped.interval()
    counts = int((sizes > 1).sum()), int(sizes[sizes > 1].sum())
    return GroupLeakage(ungrouped.value, grouped.value, low, high, *counts)


def find_clusters(graph: Graph, sample: Sample) -> np.ndarray:
    """Return a cluster index for each sample. Most independent samples are alone in theirs.

    A cluster is an isolated component of the neighbor graph, or a set of mutual neighbors that lie
    before a jump in distance. Each sample gets the coarsest one that is smaller than its class.
    """
    sample_count, neighbor_count = graph.found.shape
    cluster_indices = np.arange(sample_count)
    if neighbor_count < 2:
        return cluster_indices
    distances = np.sqrt(np.maximum(graph.squares, np.finfo(float).tiny))
    jump_mask = distances[:, 1:] > MIN_DISTANCE_JUMP * distances[:, :-1]
    last_jumps = neighbor_count - 1 - jump_mask[:, ::-1].argmax(axis=1)
    before_jump = _link_neighbors(graph, np.where(jump_mask.any(axis=1), last_jumps, 0))
    edge_sets = [
        before_jump.multiply(before_jump.T),
        _link_neighbors(graph, np.full(sample_count, LOCAL_NEIGHBOR_COUNT)),
        _link_neighbors(graph, np.full(sample_count, neighbor_count)),
    ]
    for level, edges in enumerate(edge_sets, 1):
        components = connected_components(edges, directed=False)[1]
        valid_mask = _is_smaller_than_class(components, sample)
        cluster_indices = np.where(valid_mask, level * sample_count + components, cluster_indices)
    return np.unique(cluster_indices, return_inverse=True)[1]


def _link_neighbors(graph: Graph, neighbor_counts: np.ndarray) -> coo_array:
    """Return the adjacency matrix from each sample to its first `neighbor_counts` neighbors."""
    rows, ranks = np.nonzero(np.arange(graph.found.shape[1]) < neighbor_counts[:, None])
    entries = np.ones(len(rows), bool), (rows, graph.found[rows, ranks])
    return coo_array(entries, (len(neighbor_counts),) * 2)


def _is_smaller_than_class(components: np.ndarray, sample: Sample) -> np.ndarray:
    """Return, per sample, whether its component holds at most half of every class."""
    keys = components.astype(np.int64) * sample.classes + sample.codes
    cell_keys, cell_sizes = np.unique(keys, return_counts=True)
    cell_components, cell_classes = np.divmod(cell_keys, sample.classes)
    max_sizes = np.maximum(1, MAX_CLASS_FRACTION * sample.counts[cell_classes])
    return ~np.isin(components, cell_components[cell_sizes > max_sizes])
