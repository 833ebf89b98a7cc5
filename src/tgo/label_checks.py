"""What the probe's held-out predictions say about the labels as a whole.

`measure` uses these checks to withhold suspects, and `publish` to explain why.
"""

import numpy as np
import pandas as pd
from scipy.special import betaincinv

MIN_QUANTITY_CLASS_COUNT = 10
MIN_QUANTITY_ERROR_RATE = 0.5
MIN_QUANTITY_Z_SCORE = 3.3
# Class indices are often in a semantic order, as ImageNet's are, and then need more evidence.
MIN_INDEX_CORRELATION = 0.7
CONFIDENT_FRACTIONS = (1, 1 / 2, 1 / 4, 1 / 8)


def find_quantity_correlation(images: pd.DataFrame) -> float | None:
    """Return the rank correlation of labels and wrong predictions, if labels are a quantity.

    That requires many numeric labels, which the probe mostly misses, and misses for nearby values.

    Args:
        images: The table of images, with the columns `label` and `predicted`.
    """
    tested = images.dropna(subset="predicted")
    class_values = pd.to_numeric(pd.Series(tested.label.unique()), errors="coerce")
    if len(class_values) < MIN_QUANTITY_CLASS_COUNT or class_values.isna().any():
        return None
    errors = tested.loc[tested.label != tested.predicted, ["label", "predicted"]]
    if len(errors) < MIN_QUANTITY_ERROR_RATE * len(tested):
        return None
    values = errors.apply(pd.to_numeric, errors="coerce")
    correlation = float(values.corr("spearman").to_numpy()[0, 1])
    is_index = class_values.min() in (0, 1) and np.ptp(class_values) == len(class_values) - 1
    threshold = max(MIN_QUANTITY_Z_SCORE / np.sqrt(len(errors)), is_index * MIN_INDEX_CORRELATION)
    return correlation if correlation > threshold else None


def bound_wrong_label_count(images: pd.DataFrame, group_ids: pd.Series | None) -> float:
    """Return a 97.5% upper bound for the number of wrong labels among the rows of `images`.

    It is that of the probe's error rate on each predicted class's most confident samples: if label
    errors do not depend on the image, given its class, they are as frequent there as anywhere.
    There is no lower bound, because a correctly labeled image can look like any other class.

    Args:
        images: Rows with `label`, `predicted` and `margin`.
        group_ids: Each row's group, with the index of `images`. A group counts as one sample.
    """
    group_size = 1.0
    if group_ids is not None:
        sizes = group_ids.value_counts().to_numpy()
        group_size = float(sizes @ sizes / sizes.sum())
    error_mask = (images.label != images.predicted).to_numpy()
    confidences = images.margin.abs().groupby(images.predicted)
    ranks = confidences.rank(method="first", ascending=False).to_numpy()
    class_sizes = confidences.transform("size").to_numpy()
    upper_bounds = []
    for fraction in CONFIDENT_FRACTIONS:
        quotas = np.ceil(fraction * class_sizes)
        weights = (ranks <= quotas) * class_sizes / quotas
        effective_count = weights.sum() ** 2 / (weights @ weights) / group_size
        error_count = effective_count * np.average(error_mask, weights=weights)
        level = 1 - 0.025 / len(CONFIDENT_FRACTIONS)
        upper_bounds.append(betaincinv(error_count + 1, effective_count - error_count, level))
    return float(np.ceil(len(images) * np.nanmin([*upper_bounds, 1])))
