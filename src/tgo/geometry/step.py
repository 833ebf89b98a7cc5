"""One block's work on the pooled token: the stream before it, inside it and after it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tgo.geometry.backend import (
    Array,
    is_numpy,
    to_float64,
    to_numpy,
)
from tgo.geometry.cached import cached
from tgo.geometry.cloud import Cloud
from tgo.geometry.estimate import Undefined
from tgo.geometry.space import Space
from tgo.geometry.spectrum import pieces


@dataclass(frozen=True)
class Step:
    path: list[Array]  # the pooled rows after up to two earlier blocks, then after this one
    midstream: Array | None  # between its attention and its MLP
    after: Cloud | None = None  # with a labelling: the cloud of this block's output,
    labelled: np.ndarray | None = None  # and the rows that it has

    def back(self, blocks: int) -> Array:
        if len(self.path) <= blocks:
            raise Undefined(
                f"needs {('one block', 'two blocks')[blocks - 1]} of its width before it"
            )
        return self.path[-1 - blocks]

    def per_image(self, blocks: int, compute: Callable[..., list[Array]]) -> np.ndarray:
        """`compute` gets a few rows in float64, as they were so many blocks back and after each."""
        path = [self.back(n) for n in range(blocks, -1, -1)]
        parts = (compute(*(to_float64(layer[rows]) for layer in path)) for rows in pieces(path[0]))
        return np.concatenate([[*map(to_numpy, part)] for part in parts], axis=1)

    def to_host(self) -> Step:
        """Return this step with NumPy arrays, for a metric that does not support tensors."""
        if is_numpy(self.path[-1]):
            return self
        midstream = None if self.midstream is None else to_numpy(self.midstream)
        after = self.after and self.after.to_host()
        return Step([*map(to_numpy, self.path)], midstream, after, self.labelled)

    @cached
    def before(self) -> Cloud:
        return self._labelled(self.back(1))

    @cached
    def inside(self) -> Cloud:
        if self.midstream is None:
            raise Undefined("no residual stream was seen between an attention and an MLP")
        return self._labelled(self.midstream)

    def _labelled(self, points: Array) -> Cloud:
        assert self.after is not None
        return Cloud(Space(points[self.labelled]), self.after.sample, self.after.options)
