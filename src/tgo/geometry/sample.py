"""The labels of the analysis sample, and all that follows from them alone.

One `Sample` serves every layer and checkpoint, so all of them share folds and subsets.
"""

import math
from collections.abc import Sequence

import numpy as np

from tgo.geometry.backend import (
    Array,
    sum_by_segment,
)
from tgo.geometry.cached import cached
from tgo.geometry.estimate import Undefined
from tgo.geometry.groups import Groups
from tgo.limits import check_limit

FOLDS = 5
TEST_SHARE = 0.2
USEFUL_CLASS_SIZE = 10
OWN_STREAM = 0x74676F  # keeps our shuffle apart from one that the user made with the same seed

Split = tuple[np.ndarray, np.ndarray]


class Sample:
    def __init__(
        self,
        labels: np.ndarray,
        seed: int = 0,
        names: Sequence[str] | None = None,
        group_ids: np.ndarray | None = None,
    ) -> None:
        """Encode the labels.

        Args:
            labels: Shape (sample_count,). With `names`, indices into it.
            group_ids: Integers of that shape. Samples with the same id are held out together.
        """
        self.seed, self.group_ids = seed, group_ids
        self.values, self.codes, self.counts = np.unique(
            labels, return_inverse=True, return_counts=True
        )
        self.names = [str(value) if names is None else names[value] for value in self.values]
        self.size, self.classes = len(labels), len(self.values)
        check_limit("classes", self.classes, "The labels have")

        groups = None if group_ids is None else Groups(group_ids, self.codes)
        self.groups = groups if groups and groups.count < self.size else None

        # Rows by class, shuffled within each: any first m of a class are a random draw of groups.
        shuffle = np.random.default_rng([seed, OWN_STREAM]).permutation(self.size)
        group_keys = [shuffle[self.groups.indices]] if self.groups else []
        self._order = np.lexsort((shuffle, *group_keys, self.codes))
        self._starts = np.cumsum(self.counts) - self.counts
        self.rank = np.empty(self.size, int)
        self.rank[self._order] = np.arange(self.size) - np.repeat(self._starts, self.counts)

    def sums(self, values: Array) -> Array:
        """Per class, the sum of its rows."""
        return sum_by_segment(values, self.codes, self.classes)

    def select_rows(self, row_mask: np.ndarray) -> Sample:
        group_ids = None if self.group_ids is None else self.group_ids[row_mask]
        return Sample(self.codes[row_mask], self.seed, group_ids=group_ids)

    def require_independence(self) -> None:
        """Raise `Undefined` for an interval or chance level that has no form for groups."""
        if self.groups:
            raise Undefined("its formula assumes independent samples, and these are grouped")

    def by_size(self, most: int | None = None) -> list[tuple[np.ndarray, np.ndarray]]:
        """Classes of equal size with their rows (classes × size), cut to at most `most`."""
        sizes = np.minimum(self.counts, most or self.size)
        groups = [(np.flatnonzero(sizes == size), size) for size in np.unique(sizes)]
        return [
            (classes, self._order[self._starts[classes, None] + np.arange(size)])
            for classes, size in groups
        ]

    @cached
    def common_size(self) -> int:
        """The size at which classes are compared. A few tiny ones do not drag it down."""
        return int(self.counts[self.counts >= min(USEFUL_CLASS_SIZE, np.median(self.counts))].min())

    @cached
    def testable(self) -> np.ndarray:
        """Rows whose class occurs outside their group. No classifier could get the rest right."""
        unit_counts = self.groups.counts_by_class if self.groups else self.counts
        if np.count_nonzero(unit_counts > 1) < 2:
            units = "groups" if self.groups else "images"
            raise Undefined(f"needs two classes with two or more {units} each")
        return np.flatnonzero(unit_counts[self.codes] > 1)

    @cached
    def fold_indices(self) -> np.ndarray:
        """Each row's fold, stratified by class. A group lies in one fold."""
        if self.groups is None:
            return self.rank % FOLDS
        return self.groups.assign_folds(FOLDS, np.random.default_rng([self.seed, OWN_STREAM, 2]))

    @cached
    def folds(self) -> list[Split]:
        """The training rows and the tested rows of each fold."""
        rows = self.testable
        fold_indices, splits = self.fold_indices[rows], []
        for fold_index in np.unique(fold_indices):
            fitted, tested = rows[fold_indices != fold_index], rows[fold_indices == fold_index]
            # Groups with several classes may put all of one class into a single fold.
            fitted_mask = np.bincount(self.codes[fitted], minlength=self.classes) > 0
            if fitted_mask.sum() > 1 and len(tested := tested[fitted_mask[self.codes[tested]]]):
                splits.append((fitted, tested))
        if not splits:
            raise Undefined("no fold of these groups has two classes to fit on")
        return splits

    @cached
    def single_split(self) -> Split:
        if self.groups:
            return self.folds[0]
        from sklearn.model_selection import StratifiedShuffleSplit

        rows = self.testable
        if math.ceil(TEST_SHARE * len(rows)) < np.count_nonzero(self.counts > 1):
            raise Undefined("a test split of 20% would have fewer images than there are classes")
        splitter = StratifiedShuffleSplit(1, test_size=TEST_SHARE, random_state=self.seed)
        train, test = next(splitter.split(rows, self.codes[rows]))
        return rows[train], rows[test]

    @cached
    def shuffled(self) -> Sample:
        return Sample(
            np.random.default_rng([self.seed, OWN_STREAM, 1]).permutation(self.codes), self.seed
        )
