"""How labels and groups bear on duplicates. Images and rows of features share these rules."""

from collections.abc import Mapping, Sequence

import numpy as np

from tgo.formats.manifest import UNLABELLED


def have_different_labels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a mask of the pairs that have two labels under some labelling.

    Args:
        first, second: Class indices that broadcast to shape (pair_count, labelling_count).
    """
    is_labeled = (first != UNLABELLED) & (second != UNLABELLED)
    return np.asarray(((first != second) & is_labeled).any(axis=-1))


def keep_group_members(
    originals: np.ndarray, labels: np.ndarray, group_names: np.ndarray
) -> np.ndarray:
    """Return `originals` without the copies that have their original's group and labels.

    A group is held out whole, so its near-identical samples, such as adjacent frames, cannot leak.

    Args:
        originals: For each sample, the index of the one that it copies, or its own.
        labels: Class indices, of shape (sample_count, labelling_count).
        group_names: Of shape (sample_count,), with "" for no group.
    """
    keep_mask = (group_names != "") & (group_names == group_names[originals])
    keep_mask &= ~have_different_labels(labels, labels[originals])
    return np.where(keep_mask, np.arange(len(originals)), originals)


def select_originals(originals: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `originals` as if only `rows` existed, and came in that order."""
    _, first_indices, inverse = np.unique(originals[rows], return_index=True, return_inverse=True)
    selected = originals.copy()
    selected[rows] = rows[first_indices][inverse]
    return selected


def name_labels(
    classes_by_labelling: Mapping[str, Sequence[str]], ids: Sequence[str], labels: np.ndarray
) -> dict[str, dict[str, str]]:
    """Return class names by labelling and id. `labels` has shape (len(ids), labelling_count)."""
    return {
        name: {id_: classes[c] for id_, c in zip(ids, column, strict=True) if c != UNLABELLED}
        for (name, classes), column in zip(classes_by_labelling.items(), labels.T, strict=True)
    }
