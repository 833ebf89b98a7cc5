"""Seeded choices of rows: the held-out split, the analysis sample and noisy labels."""

import numpy as np


def rank_in_class(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's place in a shuffle of its class."""
    order = np.lexsort((rng.permutation(len(labels)), labels))
    rank = np.empty(len(labels), int)
    rank[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return rank


def hold_out(labels: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """A mask with `share` of each class. A class of two or more lands on both sides."""
    counts = np.bincount(labels)
    quota = np.minimum(np.maximum(np.round(share * counts), 1), counts - 1)
    return rank_in_class(labels, rng) < quota[labels]


def hold_out_groups(
    labels: np.ndarray, group_ids: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a mask with `fraction` of the groups, stratified by each group's rarest class.

    Every class keeps a training group. `labels` and `group_ids` have shape (image_count,).
    """
    group_indices = np.unique(group_ids, return_inverse=True)[1]
    cell_groups, cell_classes = np.unique(np.c_[group_indices, labels], axis=0).T
    order = np.lexsort((np.bincount(cell_classes)[cell_classes], cell_groups))
    strata = cell_classes[order][np.unique(cell_groups[order], return_index=True)[1]]
    held_out_mask = hold_out(strata, fraction, rng)
    for class_index in np.unique(labels):
        if held_out_mask[class_groups := cell_groups[cell_classes == class_index]].all():
            held_out_mask[class_groups[0]] = False
    return np.asarray(held_out_mask[group_indices])


def draw_order(labels: np.ndarray, balanced: bool, rng: np.random.Generator) -> np.ndarray:
    """Return the rows in a random order. If `balanced`, the classes take turns while they last."""
    if not balanced:
        return rng.permutation(len(labels))
    return np.argsort(rank_in_class(labels, rng), kind="stable")


def draw_sample(
    labels: np.ndarray, size: int, balanced: bool, rng: np.random.Generator
) -> np.ndarray:
    """Return `size` rows, or all if there are fewer, in ascending order."""
    return np.sort(draw_order(labels, balanced, rng)[:size])


def shuffle_share(labels: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Permutes `share` of the labels among themselves, which keeps the size of each class."""
    rows = rng.permutation(len(labels))[: round(share * len(labels))]
    noisy = labels.copy()
    noisy[rows] = labels[rng.permutation(rows)]
    return noisy
