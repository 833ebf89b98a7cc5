"""Samples that are not independent, such as the frames of one clip or the scans of one patient."""

from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from tgo.geometry.backend import Array, sum_by_segment, to_device_of, to_numpy
from tgo.geometry.estimate import Undefined
from tgo.geometry.intervals import Z

MIN_DEGREES_OF_FREEDOM = 2


class Groups:
    """A partition of the samples. A cell holds the samples of one group that have one class.

    Args:
        group_ids: Any integer for each sample, of shape (sample_count,).
        class_indices: Integers from 0, of shape (sample_count,). Every class occurs.
    """

    def __init__(self, group_ids: np.ndarray, class_indices: np.ndarray) -> None:
        _, self.indices, self.sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
        self.count, self.class_sizes = len(self.sizes), np.bincount(class_indices)
        class_count = len(self.class_sizes)
        cell_keys, self.cell_indices, self.cell_sizes = np.unique(
            self.indices * class_count + class_indices, return_inverse=True, return_counts=True
        )
        self.cell_groups, self.cell_classes = np.divmod(cell_keys, class_count)
        self.counts_by_class = np.bincount(self.cell_classes)

    @cached_property
    def effective_counts(self) -> np.ndarray:
        """Per class, the number of equal groups that would give its mean the same variance."""
        squares = np.bincount(self.cell_classes, self.cell_sizes**2)
        return np.asarray(self.class_sizes**2 / squares)

    def assign_folds(self, fold_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return each sample's fold. Groups stay whole, stratified by their rarest class."""
        class_count = len(self.class_sizes)
        rarity_ranks = self.counts_by_class * class_count + np.arange(class_count)
        strata = np.full(self.count, rarity_ranks.max())
        np.minimum.at(strata, self.cell_groups, rarity_ranks[self.cell_classes])
        order = np.lexsort((rng.permutation(self.count), strata))
        return np.asarray(order.argsort()[self.indices] % fold_count)

    def sum_values(self, values: np.ndarray) -> np.ndarray:
        """Return the sum over each group of `values`, which has shape (sample_count,)."""
        return np.bincount(self.indices, values, self.count)

    def compute_student_factor(self) -> float:
        """Return (t/z)², by which a variance estimated from these groups is inflated."""
        # One degree of freedom is lost per class if groups have one class, and one in all if every
        # group has every class.
        freedom = self.count * (1 - len(self.class_sizes) / len(self.cell_sizes))
        if freedom < MIN_DEGREES_OF_FREEDOM:
            raise Undefined(f"too few groups ({self.count})")
        return float((stdtrit(freedom, 0.975) / Z) ** 2)

    def estimate_mean_covariances(self, cell_residuals: Array) -> np.ndarray:
        """Estimate E[e_a · e_b] for the sampling errors e of the class means.

        This is the trace of the cluster-robust covariance (Liang and Zeger, 1986). A class with
        one group gets the pooled value.

        Args:
            cell_residuals: Per cell, the sum of its features minus their class mean, of shape
                (cell_count, feature_count).

        Returns:
            Array of shape (class_count, class_count).
        """
        is_replicated, class_count = self.counts_by_class > 1, len(self.class_sizes)
        if not is_replicated.any():
            raise Undefined("every class has only one group")
        retained_fractions = np.where(is_replicated, 1 - 1 / self.effective_counts, np.inf)
        scales = 1 / (self.class_sizes * np.sqrt(retained_fractions))
        errors = cell_residuals * to_device_of(cell_residuals, scales[self.cell_classes, None])
        covariances = np.zeros(class_count**2)
        cell_counts = np.bincount(self.cell_groups)[self.cell_groups]
        for cell_count in np.unique(cell_counts):
            cells = np.flatnonzero(cell_counts == cell_count).reshape(-1, cell_count)
            classes, group_errors = self.cell_classes[cells], errors[cells]
            products = group_errors @ group_errors.mT
            pairs = classes[:, :, None] * class_count + classes[:, None]
            covariances += sum_by_segment(to_numpy(products).ravel(), pairs.ravel(), class_count**2)
        matrix = covariances.reshape(class_count, class_count)
        pooled = (matrix.diagonal() * self.effective_counts)[is_replicated].mean()
        return np.asarray(matrix + np.diag(pooled * ~is_replicated))
