"""Products with the Hessian of the loss, and the Lanczos iteration on them."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import eigh_tridiagonal

from tgo.dynamics.loss import Loss, Weights
from tgo.dynamics.second_order import CheapSecondOrder
from tgo.models.transfer import get_available_memory

GRAPH_BYTES = 2**31  # that the gradient's graph may take, on a CPU or MPS
BASIS_BYTES = 2**30  # of Lanczos vectors that are kept, likewise
CUDA_GRAPH_FRACTION, CUDA_BASIS_FRACTION = 0.7, 0.1  # the same, of the available memory on CUDA
KEPT_TWICE = 3  # a graph's memory, with the products' own, over what its forward pass saves


class Hessian:
    """The gradient's graph is built once and serves every product, if it fits in memory."""

    def __init__(self, loss: Loss) -> None:
        self.loss, self.leaves = loss, loss.leaves()
        self.size = sum(weight.numel() for weight in self.leaves.values())
        graph_bytes, self.basis_bytes = GRAPH_BYTES, BASIS_BYTES
        if is_cuda := loss.device.type == "cuda":
            available_bytes = get_available_memory(loss.device) * loss.memory_fraction
            graph_bytes = int(CUDA_GRAPH_FRACTION * available_bytes)
            self.basis_bytes = int(CUDA_BASIS_FRACTION * available_bytes)
        image_bytes = KEPT_TWICE * self._saved_per_image()
        fitting = max(1, graph_bytes // image_bytes)
        batch_size = min(fitting, loss.batch_size, len(loss))
        self.batches = loss.batches(batch_size)
        self.kept = (
            [self._gradient(rows) for rows in self.batches] if fitting >= len(loss) else None
        )
        # Batching saves kernel launches, which a CPU does not have. Each vector in a batch needs
        # its own intermediate results.
        spare_bytes = graph_bytes - image_bytes * (len(loss) if self.kept else batch_size)
        vector_count = spare_bytes // (image_bytes * batch_size + 8 * self.size)
        self.max_vector_count = max(1, vector_count) if is_cuda else 1

    def times(self, vectors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Return the product of the Hessian with each vector of shape (size,)."""
        chunks = [
            torch.stack(chunk) for chunk in batched(vectors, self.max_vector_count, strict=False)
        ]
        products = [torch.zeros_like(chunk) for chunk in chunks]
        for gradient in self.kept or map(self._gradient, self.batches):
            for chunk, product in zip(chunks, products, strict=True):
                product += self._multiply_chunk(gradient, chunk)
            del gradient  # before the next one is built
        return [row for product in products for row in product]

    def _multiply_chunk(self, gradient: Weights, vectors: torch.Tensor) -> torch.Tensor:
        """Differentiate one batch's `gradient` along `vectors`, of shape (vector_count, size)."""

        def multiply_vector(vector: torch.Tensor) -> torch.Tensor:
            directions = self.loss.unflatten(vector)
            parts = torch.autograd.grad(
                list(gradient.values()),
                list(self.leaves.values()),
                [directions[name] for name in gradient],
                retain_graph=True,
                materialize_grads=True,
            )
            return torch.cat([part.flatten() for part in parts])

        if len(vectors) > 1 and self.max_vector_count > 1:
            try:
                with warnings.catch_warnings(action="ignore"):  # of operators that vmap loops over
                    return torch.as_tensor(torch.vmap(multiply_vector)(vectors))
            except RuntimeError:  # out of memory, or an operator that vmap does not support
                self.max_vector_count = 1
        return torch.stack([multiply_vector(vector) for vector in vectors])

    def _gradient(self, rows: slice) -> dict[str, torch.Tensor]:
        with CheapSecondOrder():
            total = self.loss.of_images(self.leaves, rows).sum() / len(self.loss)
        parts = torch.autograd.grad(
            total, list(self.leaves.values()), create_graph=True, allow_unused=True
        )
        pairs = zip(self.leaves, parts, strict=True)
        return {name: part for name, part in pairs if part is not None and part.requires_grad}

    def _saved_per_image(self) -> int:
        saved: dict[int, int] = {}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            self.loss.of_images(self.leaves, slice(0, 1))
        weights = {weight.untyped_storage().data_ptr() for weight in self.leaves.values()}
        return max(1, sum(size for place, size in saved.items() if place not in weights))


class Ritz(NamedTuple):
    """What the iteration knows so far."""

    values: np.ndarray  # ascending
    weights: np.ndarray  # each value's share of the spectrum (Golub and Welsch, 1969)
    residuals: np.ndarray  # each value is within this of an eigenvalue
    top: np.ndarray  # the largest value's vector, in terms of `basis`
    basis: list[torch.Tensor]


def lanczos(hessian: Hessian, start: torch.Tensor) -> Iterator[Ritz]:
    """Yields after each product. Later vectors are made orthogonal to as many as can be kept."""
    vector, before = start / start.norm(), torch.zeros_like(start)
    basis: list[torch.Tensor] = []
    diagonal: list[float] = []
    beside: list[float] = []
    while True:
        if (len(basis) + 1) * vector.nbytes <= hessian.basis_bytes:
            basis.append(vector)
        (product,) = hessian.times([vector])
        diagonal.append(float(product @ vector))
        product -= diagonal[-1] * vector + (beside[-1] if beside else 0) * before
        for earlier in basis:
            product.addcmul_(earlier, product @ earlier, value=-1)
        length = float(product.norm())
        values, vectors = eigh_tridiagonal(np.array(diagonal), np.array(beside))
        yield Ritz(values, vectors[0] ** 2, length * np.abs(vectors[-1]), vectors[:, -1], basis)
        if length <= 1e-6 * np.abs(values).max() or len(diagonal) == hessian.size:
            return
        beside.append(length)
        vector, before = product / length, vector
