"""Decides whether two runs measured the same images."""

import numpy as np
import pandas as pd

from tgo.publish.view import View

MIN_Z_SCORE = 3.1  # one-sided p = 0.001
PER_IMAGE_SCORES = ("margin", "outlier", "correct_fraction")


def have_same_images(first: View, second: View) -> bool:
    """By the hashes of the files, or else by the ids and labels.

    Integer ids, such as row numbers, fit any images. They count only if the same rows are hard or
    unusual in both runs.
    """
    views = (first, second)
    hashes = {view.manifest.hashes.images.get(view.manifest.sets[0]) for view in views}
    if None not in hashes:
        return len(hashes) == 1
    if first.manifest.data_hash and first.manifest.data_hash == second.manifest.data_hash:
        return True
    a, b = map(_select_measured_images, views)
    if a.empty or not a.label.fillna("").equals(b.label.fillna("")):
        return False
    if not a.index.str.isdecimal().all():
        return True
    return any(_compute_z_score(a, b, column) > MIN_Z_SCORE for column in PER_IMAGE_SCORES)


def _select_measured_images(view: View) -> pd.DataFrame:
    """Return their rows, sorted by id, with the fraction of layers whose probe gets each right."""
    images = view.results.images[view.results.images.copy_of.isna()]
    predicted = view.results.arrays.get(f"predicted/{view.steps[-1]}")
    is_unknown = predicted is None or images.empty
    correct_fraction = np.nan if is_unknown else np.mean(predicted == view.labels, axis=0)
    return images.assign(correct_fraction=correct_fraction).set_index("id").sort_index()


def _compute_z_score(first: pd.DataFrame, second: pd.DataFrame, column: str) -> float:
    """Return the z-score of the rank correlation of `column` within classes, or 0 if undefined."""
    classes = first.label.fillna("")
    ranks = (images[column].groupby(classes).rank(pct=True) for images in (first, second))
    a, b = (rank - rank.groupby(classes).transform("mean") for rank in ranks)
    products = (a * b).dropna().to_numpy()
    return float(products.sum() / np.linalg.norm(products)) if products.any() else 0.0
