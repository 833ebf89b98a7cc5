"""Finds images that were saved twice: the same pixels, or another format, quality or size."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from tgo.geometry.copies import equal_pairs, near_pairs, originals

SIDE = 16
COLOUR_SIDE = 4  # JPEG keeps less of colour than of brightness
# How far saving again moves a glance, at the most. In grey levels of 255:
MEAN_CHANGE, LARGEST_CHANGE = 3.0, 14
OF_CONTRAST = 0.25  # and as a share of the image's own contrast,
OF_CROWD, CROWD = 0.3, 12  # and of the distance to its twelfth nearest image.
ROUNDING = 0.3
MIN_VERSION_PAIR_COUNT = 10


class Glance(NamedTuple):
    pixels: bytes  # a hash of them all
    small: np.ndarray


def glance(image: Image.Image, pixels: np.ndarray | None = None) -> Glance:
    """`pixels` are the image's own, if they are at hand: copying them out costs the most."""
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=8)
    content = hashlib.sha256(image.tobytes() if pixels is None else pixels.data).digest()
    # A copy: Pillow cuts its bytes from a large block, and keeping those would riddle the heap.
    return Glance(content[:16] + str(image.size).encode(), np.array(small))


def find_originals(glances: Sequence[Glance]) -> np.ndarray:
    """For each image, the first one that shows the same: itself, if it is no copy."""
    exact = equal_pairs([each.pixels for each in glances])
    distinct = np.setdiff1d(np.arange(len(glances)), exact[:, 1])
    rows = np.concatenate(
        [_describe([glances[row].small for row in part]) for part in np.array_split(distinct, 64)]
    )
    unit = np.sqrt(rows.shape[1])

    def judge(a: np.ndarray, b: np.ndarray, distance: np.ndarray, crowd: np.ndarray) -> np.ndarray:
        contrast = rows[a, : SIDE**2].std(axis=1) * unit
        return np.asarray(
            (np.maximum(distance, ROUNDING * unit) <= OF_CROWD * crowd)
            & (distance <= OF_CONTRAST * contrast)
            & (np.abs(rows[a].astype(np.int16) - rows[b]).max(axis=1) <= LARGEST_CHANGE)
        )

    near = distinct[near_pairs(rows, MEAN_CHANGE * unit, CROWD, judge)]
    return originals(len(glances), np.concatenate([exact, near]))


def are_versions(pairs: Sequence[tuple[Glance, Glance]]) -> bool:
    """Whether most pairs show one image twice, as a corrupted image and its original do.

    Such an image correlates more with its partner than with those of the adjacent pairs, which
    in a sorted listing have the same class.
    """
    if len(pairs) < MIN_VERSION_PAIR_COUNT:
        return False
    first, second = (
        _describe([pair[side].small for pair in pairs])[:, : SIDE**2].astype(np.float32)
        for side in (0, 1)
    )
    second -= second.mean(axis=1, keepdims=True)
    second /= np.maximum(np.linalg.norm(second, axis=1, keepdims=True), 1e-6)
    shifts = range(MIN_VERSION_PAIR_COUNT)
    scores = np.array([(first * np.roll(second, shift, axis=0)).sum(axis=1) for shift in shifts])
    return bool(np.mean(scores[0] > scores[1:].max(axis=0)) > 0.5)


def _describe(smalls: list[np.ndarray]) -> np.ndarray:
    """Brightness in full, then colour coarsely, as whole numbers."""
    rgb = np.array(smalls, np.float32).reshape(-1, SIDE, SIDE, 3)
    grey = rgb @ np.array([0.299, 0.587, 0.114], np.float32)
    cell = SIDE // COLOUR_SIDE
    colour = (rgb[..., ::2] - grey[..., None]).reshape(-1, COLOUR_SIDE, cell, COLOUR_SIDE, cell, 2)
    coarse = np.einsum("naibjc->nabc", colour).reshape(len(rgb), 2 * COLOUR_SIDE**2) / cell**2
    return np.c_[grey.reshape(len(rgb), SIDE**2), coarse / 2 + 128].round().astype(np.uint8)
