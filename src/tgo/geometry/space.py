"""One layer's points, without labels. Whatever two metrics need of them is computed here, once."""

import numpy as np

from tgo.geometry.backend import (
    Array,
    get_namespace,
    to_float64,
)
from tgo.geometry.cached import cached
from tgo.geometry.neighbors import Graph, nearest, nearest_and_most_alike
from tgo.geometry.spectrum import Spectrum, squared_norms

VOTERS = 20  # neighbours in kNN accuracy and purity
OVERLAP = 30  # neighbours compared between layers


class Space:
    def __init__(self, points: Array) -> None:
        """`points` has shape (sample_count, feature_count), and determines the device."""
        xp = get_namespace(points)
        self.points = points
        self.size, self.width = points.shape
        # Starting from a row of the data makes a constant column exactly zero.
        self.centred = xp.empty(points.shape, dtype=xp.float64, device=points.device)
        xp.subtract(points, to_float64(points[0]), out=self.centred)
        shift = self.centred.mean(axis=0)
        self.centred -= shift
        self.origin = points[0] + shift
        self.norms = squared_norms(self.centred)

    @cached
    def spectrum(self) -> Spectrum:
        return Spectrum(self.centred)

    @cached
    def uncentred(self) -> Spectrum:
        return self.spectrum.shifted(self.origin)

    @cached
    def graphs(self) -> tuple[Graph, Graph | None]:
        """By distance, for TwoNN, purity and overlap. By cosine, unless a row has no direction."""
        return self.find_graphs(None)

    def find_graphs(self, group_indices: np.ndarray | None) -> tuple[Graph, Graph | None]:
        """Return `graphs`, without each row's own group if `group_indices` is given."""
        cuts = (2, VOTERS, OVERLAP)
        if not self.points.any(axis=1).all():
            return nearest(self.centred, cuts, group_indices=group_indices), None
        return nearest_and_most_alike(self.points, self.centred, cuts, VOTERS, group_indices)

    @property
    def graph(self) -> Graph:
        return self.graphs[0]

    @property
    def neighbors(self) -> np.ndarray:
        return self.graph.found

    def subset(self, rows: np.ndarray) -> Space:
        """Itself if the mask leaves nothing out, so that what is cached is shared."""
        return self if rows.all() else Space(self.points[rows])
