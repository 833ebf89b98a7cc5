"""The linear probe's held-out predictions, which the accuracy and the row per image share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tgo.geometry import classifiers
from tgo.geometry.backend import (
    Array,
    get_chunk_size,
    get_namespace,
    sum_by_segment,
    to_device_of,
    to_numpy,
)
from tgo.geometry.estimate import Undefined
from tgo.geometry.options import Options
from tgo.geometry.sample import Sample, Split
from tgo.geometry.space import Space
from tgo.geometry.spectrum import CANCELLED, Scatter, standardise

AT_ONCE = 2**19  # scores


@dataclass(frozen=True)
class Fold:
    """A classifier of centred rows, and the rows that it never saw."""

    tested: np.ndarray
    classes: np.ndarray
    weights: Array
    intercepts: Array


class TrainingSet(NamedTuple):
    """Samples of another set, on which a probe is fitted."""

    points: Array  # (sample_count, feature_count)
    codes: np.ndarray  # class indices, as in the tested `Sample`
    group_ids: np.ndarray | None = None  # likewise


class Probe:
    def __init__(
        self,
        space: Space,
        sample: Sample,
        options: Options,
        train: TrainingSet | None,
    ) -> None:
        """It is fitted on `train`, or else on folds of the sample."""
        self.rows = space.centred
        self.cross_validated = train is None and not options.single_split
        if train is not None:
            self.folds = _fit_on_training_set(space, sample, train, options)
        elif options.single_split:
            fitted, tested = sample.single_split
            self.folds = [_fit(self.rows[fitted], sample.codes[fitted], tested, options)]
        else:
            totals = sample.sums(self.rows)
            self.folds = [
                _fit_by_difference(space, sample, totals, (a, b), options)
                or _fit(self.rows[a], sample.codes[a], b, options)
                for a, b in sample.folds
            ]
        self.tested = np.concatenate([fold.tested for fold in self.folds])
        self.guesses = np.concatenate(
            [classes[to_numpy(s.argmax(axis=1))] for _, classes, s in self.scores()]
        )

    def scores(self) -> Iterator[tuple[np.ndarray, np.ndarray, Array]]:
        """In pieces, in the order of `tested`: rows, classes, and the rows' scores for them."""
        for fold in self.folds:
            step = max(1, get_chunk_size(self.rows, AT_ONCE) // max(fold.weights.shape))
            for rows in np.split(fold.tested, range(step, len(fold.tested), step)):
                yield rows, fold.classes, self.rows[rows] @ fold.weights + fold.intercepts


def _fit_on_training_set(
    space: Space, sample: Sample, train: TrainingSet, options: Options
) -> list[Fold]:
    """Fit one probe or, if the sets share groups, one per fold without that fold's groups."""
    group_ids = sample.group_ids
    if (
        group_ids is None
        or train.group_ids is None
        or not np.isin(group_ids, train.group_ids).any()
    ):
        return [_fit(train.points - space.origin, train.codes, np.arange(space.size), options)]
    folds = []
    for fold_index in np.unique(sample.fold_indices):
        fold_mask = sample.fold_indices == fold_index
        fitted_mask = ~np.isin(train.group_ids, group_ids[fold_mask])
        codes = train.codes[fitted_mask]
        tested = np.flatnonzero(fold_mask & np.isin(sample.codes, codes))
        if len(tested) and np.ptp(codes):
            folds.append(_fit(train.points[fitted_mask] - space.origin, codes, tested, options))
    if not folds:
        raise Undefined("the probe's training set has too few other groups")
    return folds


def _fit(rows: Array, codes: np.ndarray, tested: np.ndarray, options: Options) -> Fold:
    mean, scale = standardise(rows)
    classes, codes = np.unique(codes, return_inverse=True)
    if options.probe == "logistic":
        weights, intercepts = classifiers.logistic(rows, codes, options.balanced)
    else:
        weights, intercepts = classifiers.ridge(
            rows, codes, options.ridge_penalty, options.balanced
        )
    weights /= scale.T
    return Fold(tested, classes, weights, intercepts - (mean @ weights)[0])


def _fit_by_difference(
    space: Space, sample: Sample, totals: Array, split: Split, options: Options
) -> Fold | None:
    """The same ridge from the sums over all rows less those over the tested, where that holds."""
    fitted, tested = split
    counts, size = np.bincount(sample.codes[fitted], minlength=sample.classes), len(fitted)
    alike = counts.all() and not (options.balanced and np.ptp(counts))  # no row weighs more
    covers_all = size + len(tested) == space.size
    if not (options.probe == "ridge" and alike and covers_all and size >= space.width):
        return None
    xp, gone = get_namespace(totals), space.centred[tested]
    sums = totals - sum_by_segment(gone, sample.codes[tested], sample.classes)
    mean, whole = sums.sum(axis=0) / size, space.spectrum.gram
    gram = whole - gone.T @ gone
    gram -= xp.outer(size * mean, mean)
    if (gram.diagonal() < CANCELLED * whole.diagonal()).any():  # the tested rows swamp the others
        return None
    shrink = xp.sqrt(size / xp.where(gram.diagonal() > 0, gram.diagonal(), np.inf))[:, None]
    gram *= shrink
    gram *= shrink.T
    device_counts = to_device_of(mean, counts.astype(np.float64))
    sums = (sums - xp.outer(device_counts, mean)).T * shrink
    weights = classifiers.solve_ridge(Scatter(gram), sums, counts, options.ridge_penalty) * shrink
    return Fold(tested, np.arange(sample.classes), weights, device_counts / size - mean @ weights)
