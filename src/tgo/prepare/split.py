"""Divides a source into training and held-out images, with no group on both sides."""

from typing import NamedTuple

import numpy as np

from tgo.errors import TgoError
from tgo.formats.manifest import LeftOut
from tgo.sources.groups import NO_GROUPS, OPTIONS
from tgo.sources.listing import Listing
from tgo.sources.screening import SHARED_GROUP_REASON
from tgo.sources.splits import hold_out, hold_out_groups

MIN_RETAINED_FRACTION = 0.5  # of a source's held-out split, for that split to be used
RESPLIT_REASON = (
    "the source's split, replaced by a split of whole groups because these held-out images share "
    "a group with training images"
)


class Split(NamedTuple):
    train: np.ndarray  # row indices
    held_out: np.ndarray
    left_out: list[LeftOut]
    is_generated: bool  # by tgo, and not the source's own


def split_images(
    listed: Listing,
    labels: np.ndarray,
    originals: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
) -> Split:
    """Use the source's split, without the held-out images of training groups, or else draw one.

    Args:
        labels: Class indices, of shape (image_count,).
        originals: For each image, the index of the one that it copies, or its own.
        fraction: The part of each class to hold out, in a split that is drawn.
    """
    group_names = np.array([entry.group for entry in listed.entries])
    held_out_mask = np.array([entry.split == "val" for entry in listed.entries])
    leaked_mask = held_out_mask & np.isin(group_names, list(listed.shared_groups))
    retained_mask = held_out_mask & ~leaked_mask
    is_generated = (
        retained_mask.sum() < max(1, MIN_RETAINED_FRACTION * held_out_mask.sum())
        or len(np.setdiff1d(labels[held_out_mask], labels[retained_mask])) > 0
    )
    if is_generated:
        held_out_mask = retained_mask = _draw_split(labels, originals, group_names, fraction, rng)
    if listed.group_column and not retained_mask.any():
        raise TgoError(
            f"No group of {listed.group_column} can be held out without leaving a class untrained. "
            f"If that column names no groups, set {OPTIONS} to {NO_GROUPS}."
        )
    leaked_ids = [listed.entries[row].id for row in np.flatnonzero(leaked_mask)]
    reason = RESPLIT_REASON if is_generated else SHARED_GROUP_REASON
    left_out = [LeftOut.of(reason, leaked_ids)] if leaked_ids else []
    return Split(
        np.flatnonzero(~held_out_mask), np.flatnonzero(retained_mask), left_out, bool(is_generated)
    )


def _draw_split(
    labels: np.ndarray,
    originals: np.ndarray,
    group_names: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the held-out mask. An image without a group goes to the side of its original."""
    if (group_names == "").all():
        first_rows, inverse = np.unique(originals, return_inverse=True)
        return np.asarray(hold_out(labels[first_rows], fraction, rng)[inverse])
    rows = np.where(group_names == "", originals, np.arange(len(labels)))
    name_indices = np.unique(group_names, return_inverse=True)[1]
    group_ids = np.where(group_names[rows] == "", -1 - rows, name_indices[rows])
    return hold_out_groups(labels, group_ids, fraction, rng)
