"""Small pictures of the measured images and of copies, for the report."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from PIL import Image, ImageOps

SIDE = 48
MOST_COPIES = 60
MOST = 20_000
PER_CLASS = 3


def thumbnail(image: Image.Image, side: int = SIDE) -> np.ndarray:
    return np.asarray(ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR))


def shown_ids(sample: np.ndarray, copies: Mapping[str, str]) -> list[str]:
    """Of a very large sample, an even choice."""
    pairs = [id_ for pair in list(copies.items())[:MOST_COPIES] for id_ in pair]
    return list(dict.fromkeys([*sample[:: 1 + len(sample) // MOST].tolist(), *pairs]))


def thumbnail_columns(
    ids: Sequence[str], pictures: Iterable[np.ndarray], labels: Mapping[str, int]
) -> dict[str, np.ndarray]:
    """`labels` gives the measured images' classes by id, for the few examples of each."""
    thumbnails = np.stack(list(pictures))
    codes = np.array([labels.get(id_, -1) for id_ in ids])
    rows = [r for c in np.unique(codes[codes >= 0]) for r in np.flatnonzero(codes == c)[:PER_CLASS]]
    examples = {"examples": thumbnails[rows], "example_labels": codes[rows]} if rows else {}
    return {"thumbnails": thumbnails, "thumbnail_ids": np.array(ids)} | examples
