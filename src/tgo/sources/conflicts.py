"""Refines the copies that thumbnails suggest, by the images' labels and full-size pixels."""

from collections.abc import Sequence

import numpy as np

from tgo.duplicates import have_different_labels
from tgo.sources.decode import Picture
from tgo.sources.full_size import is_same_image

MAX_COMPARISON_COUNT = 8  # per image, which bounds the time for many near-blank images


def separate_labels(
    originals: np.ndarray, labels: np.ndarray, pictures: Sequence[Picture], white: int
) -> np.ndarray:
    """Return `originals` without the copies that differ in label and in full-size pixels.

    Args:
        originals: For each image, the index of the first that is similar, of shape (image_count,).
        labels: Class indices, of shape (image_count, labelling_count).
        white: The value of white in files of more than eight bits.
    """
    refined = originals.copy()
    mixed = np.unique(originals[have_different_labels(labels, labels[originals])])
    for first in mixed:
        members = np.flatnonzero(originals == first)
        for index, row in enumerate(members.tolist()):
            earlier = members[:index]
            differs_mask = have_different_labels(labels[earlier], labels[row])
            candidates = earlier[differs_mask][:MAX_COMPARISON_COUNT]
            identical = (c for c in candidates if is_same_image(pictures[c], pictures[row], white))
            refined[row] = row
            refined[row] = refined[next(identical, next(iter(earlier[~differs_mask]), row))]
    return refined
