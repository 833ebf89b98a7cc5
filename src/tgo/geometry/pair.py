"""Two layers on the same images, each reduced to what comparing them needs."""

from collections.abc import Sequence

import numpy as np

from tgo.geometry.backend import (
    Array,
    Device,
    to_device,
    to_float64,
    to_numpy,
)
from tgo.geometry.cached import cached
from tgo.geometry.options import Options
from tgo.geometry.registry import Metric
from tgo.geometry.space import Space
from tgo.geometry.spectrum import single

# A layer's neighbor graph and principal components. Only "basis" may be on a device.
Digest = dict[str, Array]


def digest(space: Space, metrics: Sequence[Metric]) -> Digest:
    """Empty for a constant layer."""
    parts: Digest = {}
    if not space.norms.any():
        return parts
    if any(metric.uses_neighbors for metric in metrics):
        parts["neighbors"] = space.graph.found.astype(np.int32)
    if not all(metric.uses_neighbors for metric in metrics):
        # Orthonormal columns lose nothing to float32, however unequal the variances were.
        parts["basis"] = single(space.spectrum.basis(), 1)
        parts["values"] = space.spectrum.values / space.norms.sum()
        parts["norms"] = space.norms / space.norms.sum()
    return parts


def copy_digest_to_host(layer_digest: Digest) -> Digest:
    return {name: to_numpy(values) for name, values in layer_digest.items()}


class Pair:
    def __init__(
        self, first: Digest, second: Digest, options: Options, device: Device = None
    ) -> None:
        """`device` computes and holds `cosines`."""
        self.first, self.second, self.options, self.device = first, second, options, device

    def to_host(self) -> Pair:
        """Return this pair with NumPy arrays, for a metric that does not support tensors."""
        if self.device is None:
            return self
        first = copy_digest_to_host(self.first)
        second = first if self.first is self.second else copy_digest_to_host(self.second)
        return Pair(first, second, self.options)

    @cached
    def cosines(self) -> Array:
        """Between each principal component of one layer and each of the other."""
        if self.first is self.second:
            return to_device(np.eye(len(self.first["values"])), self.device)
        first, second = (to_device(d["basis"], self.device) for d in (self.first, self.second))
        return to_float64(first.T @ second)
