"""Limits the suspects to as many as class overlap cannot explain.

Overlapping classes and wrong labels both give misclassified samples, and a likelihood of the labels
alone barely distinguishes them. Overlap gives the lower tail of a class's margins. Wrong labels
give a second mode below it.
"""

import math

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri, pdtrc, stdtr

from tgo.geometry.groups import Groups

SIGNIFICANCE_LEVEL = 0.002  # at each of the many thresholds that are tried
PRIOR_SAMPLE_COUNT = 10  # shrinks a class's scale toward the pooled one
MAD_EFFICIENCY = 0.37  # of the median absolute deviation, relative to the standard deviation
SUSPECTS_PER_OUTLIER = 2  # wrong labels also widen the estimated spread, which hides some of them
MAX_SEPARATED_ERROR_RATE = 0.05  # below it, there is too little overlap to mimic much noise
RARE_FRACTION = 0.5  # of the mean class size


def limit_suspects(
    doubts: np.ndarray,
    margins: np.ndarray,
    class_indices: np.ndarray,
    group_ids: np.ndarray | None,
    has_noise: bool,
) -> np.ndarray:
    """Return `doubts`, lowered where there are more suspects than the evidence supports.

    Args:
        doubts: The probability that each label is wrong, of shape (sample_count,). The other
            arrays are as for `count_margin_outliers`.
        has_noise: Whether the likelihood of the labels already shows significant noise.
    """

    def count_supported_suspects(mask: np.ndarray) -> int:
        groups = None if group_ids is None else group_ids[mask]
        outlier_count = count_margin_outliers(margins[mask], class_indices[mask], groups)
        return math.ceil(SUSPECTS_PER_OUTLIER * outlier_count)

    doubts = doubts.copy()
    if not has_noise and np.mean(margins < 0) > MAX_SEPARATED_ERROR_RATE:
        doubts = _scale_odds(doubts, count_supported_suspects(np.ones(len(doubts), bool)))
    # The noise model has one spread for all classes, so a rare class with a wider one looks noisy.
    # Real noise would also move that class's samples to the other classes, at the same rate.
    classes, sizes = np.unique(class_indices, return_counts=True)
    for class_index in classes[sizes < RARE_FRACTION * sizes.mean()]:
        mask = class_indices == class_index
        noise_rate = np.count_nonzero(doubts[~mask] > 0.5) / mask.sum()
        max_count = int(SUSPECTS_PER_OUTLIER * noise_rate * (~mask).sum() / (len(classes) - 1))
        if np.count_nonzero(doubts[mask] > 0.5) > max_count:
            doubts[mask] = _scale_odds(doubts[mask], max(max_count, count_supported_suspects(mask)))
    return doubts


def _scale_odds(doubts: np.ndarray, max_count: int) -> np.ndarray:
    """Divide all odds by one factor, so that at most `max_count` doubts exceed one half."""
    if np.count_nonzero(doubts > 0.5) <= max_count:
        return doubts
    log_odds = logit(np.clip(doubts, 1e-300, 1 - 1e-15))
    return np.asarray(expit(log_odds - np.sort(log_odds)[-1 - max_count]))


def count_margin_outliers(
    margins: np.ndarray, class_indices: np.ndarray, group_ids: np.ndarray | None
) -> float:
    """Estimate how many negative margins exceed a Gaussian tail, or return 0 if not significant.

    Args:
        margins: The held-out score of each label minus that of the best other class, of shape
            (sample_count,).
        class_indices: The labels, of that shape.
        group_ids: If given, the samples of one group and class count as one.
    """
    sample_count = len(margins)
    class_indices = np.unique(class_indices, return_inverse=True)[1]
    if group_ids is not None:
        groups = Groups(group_ids, class_indices)
        margins = np.bincount(groups.cell_indices, margins) / groups.cell_sizes
        class_indices = groups.cell_classes
    deviations = margins - _compute_class_medians(margins, class_indices)
    class_sizes = np.bincount(class_indices)[class_indices]
    weights = (class_sizes - 1) / (class_sizes - 1 + PRIOR_SAMPLE_COUNT)
    spreads = weights * _compute_class_medians(np.abs(deviations), class_indices)
    spreads += (1 - weights) * np.median(np.abs(deviations))
    freedom = MAD_EFFICIENCY * np.minimum(class_sizes + PRIOR_SAMPLE_COUNT, len(margins))
    # An underestimated spread would make many outliers at once, so add its standard error.
    spreads *= 1 + 1 / np.sqrt(2 * freedom)
    z_scores = deviations * ndtri(0.75) / np.maximum(spreads, 1e-9 * np.abs(margins).max() + 1e-300)
    expected_counts = len(margins) * np.sort(stdtr(freedom, z_scores)[margins < 0])
    observed_counts = np.arange(1, len(expected_counts) + 1)
    is_significant = pdtrc(observed_counts - 1, expected_counts) < SIGNIFICANCE_LEVEL
    excess = np.max(observed_counts - expected_counts, where=is_significant, initial=0)
    return float(excess * sample_count / len(margins))


def _compute_class_medians(values: np.ndarray, class_indices: np.ndarray) -> np.ndarray:
    """Return, for each value, the median of its class."""
    return np.asarray(pd.Series(values).groupby(class_indices).transform("median"))
