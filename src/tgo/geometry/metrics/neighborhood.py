"""Who each image's nearest neighbours are."""

from functools import cache

import numpy as np

from tgo.formats.metric_info import POSITIVE, SHARE
from tgo.geometry import twonn
from tgo.geometry.cloud import Cloud
from tgo.geometry.estimate import Estimate, Undefined
from tgo.geometry.intervals import around
from tgo.geometry.pair import Pair
from tgo.geometry.registry import metric
from tgo.geometry.space import OVERLAP, VOTERS
from tgo.geometry.spectrum import unit_columns
from tgo.geometry.uncertainty import variance_of_sum

MIN_MINORITY_COUNT = 30


@metric(
    "Neighbourhood purity",
    needs_classes=True,
    uses_neighbors=True,
    better="higher",
    bounds=SHARE,
    supports_array_api=True,
)
def neighborhood_purity(cloud: Cloud) -> Estimate:
    """Share of an image's 20 nearest neighbours that are of its class."""
    _require_more_than(VOTERS, cloud.size)
    codes, counts = cloud.sample.codes, cloud.sample.counts
    groups = cloud.sample.groups
    if groups and cloud.size - groups.sizes.max() <= VOTERS:
        raise Undefined(f"needs more than {VOTERS} images outside every group")
    found = cloud.neighbors[:, :VOTERS]
    same = codes[found] == codes[:, None]
    purity = same.mean(axis=1)
    value, surprise = float(purity.mean()), (same - purity[:, None]) / VOTERS

    @cache
    def influence() -> np.ndarray:
        """An image counts twice: with its own neighbours, and as a neighbour of others."""
        return (
            np.asarray(purity + np.bincount(found.ravel(), surprise.ravel(), cloud.size))
            / cloud.size
        )

    def interval() -> tuple[float, float]:
        # The variance then depends on whether one of those few images is a hub.
        if cloud.size - counts.max() < MIN_MINORITY_COUNT <= counts.max():
            raise Undefined(f"needs {MIN_MINORITY_COUNT} images outside the largest class")
        # What is peculiar to one pair of images is in the influence of both.
        of_pairs = np.sum(surprise**2) / cloud.size**2
        variance = variance_of_sum(cloud.sample, influence())
        low, high = around(value, max(variance - of_pairs, variance / 2))
        return low, min(high, 1)

    chance = counts @ (counts - 1) / (cloud.size * (cloud.size - 1))
    if groups:
        matches = counts[groups.cell_classes] - groups.cell_sizes
        fractions = matches / (cloud.size - groups.sizes[groups.cell_groups])
        chance = np.average(fractions, weights=groups.cell_sizes)
    return Estimate(value, interval, lambda: chance, influence=influence)


@metric(
    "Neighbourhood overlap",
    shape="pair",
    uses_neighbors=True,
    bounds=SHARE,
    supports_array_api=True,
)
def neighborhood_overlap(pair: Pair) -> Estimate:
    """Share of an image's 30 nearest neighbours that two layers agree on."""
    first, second = pair.first["neighbors"], pair.second["neighbors"]
    _require_more_than(OVERLAP, len(first))
    both = np.sort(np.hstack([first, second]))
    shared = np.count_nonzero(both[:, 1:] == both[:, :-1])
    return Estimate(shared / first.size, chance=lambda: OVERLAP / (len(first) - 1))


@metric(
    "Intrinsic dimension",
    uses_neighbors=True,
    uses_labels=False,
    bounds=POSITIVE,
    source="Facco et al., 2017",
    supports_array_api=True,
)
def intrinsic_dimension(cloud: Cloud) -> Estimate:
    """TwoNN intrinsic dimension of all images together."""
    paper = cloud.options.paper_twonn
    if paper:
        value, count = twonn.dimension(unit_columns(cloud.centred), paper)
    else:
        value, count = twonn.dimension(cloud.centred, paper, cloud.space.neighbors)
    variance = value**2 * twonn.relative_variance(count, paper)

    def compute_interval() -> tuple[float, float]:
        cloud.sample.require_independence()
        return around(value, variance)

    return Estimate(value, compute_interval, n=count)


def _require_more_than(neighbors: int, size: int) -> None:
    if size <= neighbors + 1:
        raise Undefined(f"needs more than {neighbors + 1} images")
