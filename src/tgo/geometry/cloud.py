"""One layer's points with one labelling. Whatever two metrics need is computed here, once."""

import numpy as np

from tgo.geometry.backend import (
    Array,
    get_chunk_size,
    is_numpy,
    set_diagonal,
    sum_by_segment,
    sum_squares,
    to_device_of,
    to_numpy,
)
from tgo.geometry.cached import cached
from tgo.geometry.estimate import Undefined
from tgo.geometry.neighbors import Graph
from tgo.geometry.options import Options
from tgo.geometry.probe import Probe, TrainingSet
from tgo.geometry.sample import Sample
from tgo.geometry.space import Space
from tgo.geometry.spectrum import ROUNDING, Spectrum, pieces, squared_norms
from tgo.geometry.stacks import Stack


class Cloud:
    def __init__(
        self,
        space: Space,
        sample: Sample,
        options: Options,
        train: TrainingSet | None = None,
    ) -> None:
        """The probe is fitted on `train`, or else on folds of `sample`."""
        self.space, self.sample, self.options, self.train = space, sample, options, train
        self.points, self.centred, self.norms = space.points, space.centred, space.norms
        self.size, self.width, self.origin = space.size, space.width, space.origin

    @property
    def spectrum(self) -> Spectrum:
        return self.space.spectrum

    @cached
    def graphs(self) -> tuple[Graph, Graph | None]:
        """As `Space.graphs`, without the neighbors in a row's own group."""
        groups = self.sample.groups
        return self.space.find_graphs(groups.indices) if groups else self.space.graphs

    @property
    def neighbors(self) -> np.ndarray:
        return self.graphs[0].found

    def to_host(self) -> Cloud:
        """Return this cloud with NumPy arrays, for a metric that does not support tensors."""
        return self if is_numpy(self.points) else self._host_copy

    @cached
    def _host_copy(self) -> Cloud:
        train = self.train and self.train._replace(points=to_numpy(self.train.points))
        return Cloud(Space(to_numpy(self.points)), self.sample, self.options, train)

    @cached
    def probe(self) -> Probe:
        return Probe(self.space, self.sample, self.options, self.train)

    @cached
    def means(self) -> Array:
        """Class means, measured from the mean of all rows."""
        counts = to_device_of(self.centred, self.sample.counts)
        return self.sample.sums(self.centred) / counts[:, None]

    @cached
    def mean_distances(self) -> np.ndarray:
        """Squared distances between class means."""
        norms = sum_squares(self.means)
        squares = (norms[:, None] + norms - 2 * (self.means @ self.means.T)).clip(min=0)
        set_diagonal(squares, 0)
        return to_numpy(squares)

    def residuals(self, rows: slice) -> Array:
        """These rows, each less its class mean."""
        return self.centred[rows] - self.means[self.sample.codes[rows]]

    @cached
    def residual_norms(self) -> np.ndarray:
        norms = np.concatenate([squared_norms(self.residuals(p)) for p in pieces(self.centred)])
        return np.where(norms > ROUNDING**2 * self.norms, norms, 0)

    @cached
    def scatters(self) -> np.ndarray:
        """Per class, the sum of squared distances to its mean."""
        return self.sample.sums(self.residual_norms)

    @cached
    def spreads(self) -> np.ndarray:
        """Per class, tr Σ. A class of one image is given the pooled value."""
        counts = self.sample.counts
        if counts.max() < 2:
            raise Undefined("every class has only one image")
        pooled = self.scatters.sum() / (counts - 1).sum()
        return np.where(counts > 1, self.scatters / np.maximum(counts - 1, 1), pooled)

    @cached
    def _grouped_mean_covariances(self) -> np.ndarray:
        groups = self.sample.groups
        assert groups is not None
        sums = sum_by_segment(self.centred, groups.cell_indices, len(groups.cell_sizes))
        sums -= self.means[groups.cell_classes] * to_device_of(sums, groups.cell_sizes[:, None])
        return groups.estimate_mean_covariances(sums)

    @cached
    def design_effects(self) -> np.ndarray:
        """Per class, the variance of its mean over what independent samples would give."""
        if self.sample.groups is None:
            return np.ones(self.sample.classes)
        variances = self._grouped_mean_covariances.diagonal() * self.sample.counts
        return np.asarray(variances / np.where(self.spreads > 0, self.spreads, np.inf))

    @cached
    def distance_biases(self) -> np.ndarray:
        """What sampling noise adds to each of `mean_distances`, in expectation."""
        noise = self.design_effects * self.spreads / self.sample.counts
        biases = noise[:, None] + noise
        if self.sample.groups:  # classes that share groups share part of their noise
            biases = np.maximum(biases - 2 * self._grouped_mean_covariances, 0)
        np.fill_diagonal(biases, 0)
        return np.asarray(biases)

    def compute_held_out_means(self, fold_index: int) -> Array:
        """Return `means` without one fold's rows. A class with no other rows keeps its mean."""
        sample, fold_mask = self.sample, self.sample.fold_indices == fold_index
        fold_mask &= np.isin(sample.codes, sample.codes[~fold_mask])
        codes = sample.codes[fold_mask]
        shifts = sum_by_segment(self.centred[fold_mask] - self.means[codes], codes, sample.classes)
        counts = sample.counts - np.bincount(codes, minlength=sample.classes)
        return self.means - shifts / to_device_of(shifts, counts[:, None])

    @cached
    def within(self) -> Spectrum:
        if not self.scatters.any():
            raise Undefined("no class has any spread")
        return self.spectrum.within(self.means, self.sample.codes)

    @cached
    def stacks(self) -> list[Stack]:
        return self._stacked(None)

    @cached
    def equal_stacks(self) -> list[Stack]:
        """The stacks for metrics that grow with class size: cut to one, if the protocol says so."""
        common = self.sample.common_size
        if not self.options.equal_n or self.sample.counts.max() == common:
            return self.stacks
        return self._stacked(common)

    def _stacked(self, most: int | None) -> list[Stack]:
        """A few classes to a stack, so that what is made of one stays small."""
        stacks, max_row_count = [], get_chunk_size(self.centred, 2**20) // self.width
        for classes, members in self.sample.by_size(most):
            for some in pieces(members, max_row_count):
                rows = self.centred[members[some]]
                rows -= rows.mean(axis=1, keepdims=True)
                stacks.append(Stack(classes[some], rows))
        return stacks
