"""Which held-out images are fit to measure, once the copies among all images are known."""

from collections.abc import Mapping, Sequence

import numpy as np

from tgo.duplicates import have_different_labels, name_labels
from tgo.errors import TgoError
from tgo.formats.manifest import UNLABELLED, LeftOut

SHARED_GROUP_REASON = "held-out images that share a group with training images"


def describe_copies(
    ids: np.ndarray,
    originals: np.ndarray,
    labels: np.ndarray,
    classes_by_labelling: Mapping[str, Sequence[str]],
) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
    """Return each copy's original by id, and the labels of both by labelling and id.

    Label conflicts come first, because a report shows only the first copies.

    Args:
        originals: For each image, the index of the one that it copies, or its own.
        labels: Class indices, of shape (image_count, labelling_count).
    """
    copy_rows = np.flatnonzero(originals != np.arange(len(ids)))
    conflict_mask = have_different_labels(labels[copy_rows], labels[originals[copy_rows]])
    copy_rows = copy_rows[np.argsort(~conflict_mask, kind="stable")]
    rows = np.union1d(copy_rows, originals[copy_rows])
    return (
        dict(zip(ids[copy_rows].tolist(), ids[originals[copy_rows]].tolist(), strict=True)),
        name_labels(classes_by_labelling, ids[rows].tolist(), labels[rows]),
    )


def screen(
    held_out: np.ndarray,
    originals: np.ndarray,
    ids: np.ndarray,
    labels: np.ndarray,
    classes: list[str],
) -> tuple[np.ndarray, list[LeftOut]]:
    """The held-out rows that copy no earlier image, and an account of the others.

    A copy would let a classifier see its test image. Training images must come first.
    """
    is_copy = originals[held_out] != held_out
    kept, dropped = held_out[~is_copy], held_out[is_copy]
    if not len(kept):
        raise TgoError("No held-out image differs from every training one.")
    lost = np.setdiff1d(labels[dropped], labels[kept])
    reasons = {
        "copies of another image": [f"{ids[row]} = {ids[originals[row]]}" for row in dropped],
        "classes whose held-out images are all copies": [
            classes[code] for code in lost if code != UNLABELLED
        ],
    }
    return kept, [LeftOut.of(reason, names) for reason, names in reasons.items() if names]
