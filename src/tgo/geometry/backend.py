"""The operations in which NumPy arrays and torch tensors differ. No other module branches on them.

Formulas are written once, against the array API. Arrays with a feature axis stay on the device.
Labels, indices, random draws and vectors with one value per sample, class or eigenvalue are NumPy
arrays on the host, so that every device uses the same folds and quantile functions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import array_api_compat
import numpy as np
from scipy.sparse import csr_array
lazy import torch

type Array = Any  # a NumPy array or a torch tensor
type Device = str | None  # the name of a torch device, or None for NumPy

MAX_DEVICE_CHUNK_SIZE = 2**24  # values; a kernel on this many outlasts its launch
TOP_K_GROUP_SIZE = 16

_DEVICE_CHUNK_SIZE = ContextVar("device_chunk_size", default=MAX_DEVICE_CHUNK_SIZE)


def is_numpy(values: Array) -> bool:
    return isinstance(values, np.ndarray | np.generic)


def get_namespace(values: Array) -> Any:
    """Return the array API namespace of `values`. NumPy is its own."""
    return np if is_numpy(values) else array_api_compat.array_namespace(values)


def get_device(values: Array) -> Device:
    return None if is_numpy(values) else str(values.device)


def to_numpy(values: Any) -> np.ndarray:
    """Convert a tensor or any array-like. bfloat16, which NumPy lacks, becomes float32."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if "bfloat16" in str(values.dtype) else values).numpy()
    return np.asarray(values)


def to_device(values: Array, device: Device) -> Array:
    """Return `values` as a tensor on `device`, or as a NumPy array if `device` is None."""
    if device is None:
        return to_numpy(values)
    if isinstance(values, torch.Tensor):
        return values.detach().to(device)
    return torch.tensor(np.ascontiguousarray(values), device=device)


def to_device_of(reference: Array, values: Array) -> Array:
    """Return `values` on the device of `reference`, with their dtype unchanged."""
    return to_device(values, get_device(reference))


def to_float64(values: Array) -> Array:
    """Return a float64 copy."""
    xp = get_namespace(values)
    return xp.astype(values, xp.float64)


@contextmanager
def use_device_chunk_size(value_count: int) -> Iterator[None]:
    """Set what `get_chunk_size` returns for tensors, in this thread and those that it starts."""
    token = _DEVICE_CHUNK_SIZE.set(value_count)
    try:
        yield
    finally:
        _DEVICE_CHUNK_SIZE.reset(token)


def get_chunk_size(values: Array, host_chunk_size: int) -> int:
    """Return how many values to process at once: `host_chunk_size` for NumPy, more on a device."""
    return host_chunk_size if is_numpy(values) else _DEVICE_CHUNK_SIZE.get()


def get_max_workers(values: Array) -> int | None:
    """Return the thread limit for chunks of `values`. On a device, threads only add memory."""
    return None if is_numpy(values) else 1


def get_free_memory(device: str) -> int:
    """Return the bytes that a library other than torch can allocate on a CUDA `device`."""
    return torch.cuda.mem_get_info(device)[0]


def sum_squares(values: Array, axis: int = -1) -> Array:
    """Sum the squares along `axis`, which is -1 or -2, without a temporary array."""
    if is_numpy(values):
        subscripts = {-1: "...d,...d->...", -2: "...nd,...nd->...d"}[axis]
        return np.asarray(np.einsum(subscripts, values, values))
    return torch.linalg.vector_norm(values, dim=axis).square_()


def sum_by_segment(values: Array, segment_indices: Array, segment_count: int) -> Array:
    """Sum the rows that share a segment index, in a deterministic order.

    Args:
        values: float64 array of shape (row_count,) or (row_count, feature_count).
        segment_indices: Integers below `segment_count`, of shape (row_count,).

    Returns:
        Array of shape (segment_count,) or (segment_count, feature_count).
    """
    if not is_numpy(values):
        # Unlike `index_add_`, this sorts the indices on CUDA and uses no atomic additions.
        sums = values.new_zeros(segment_count, *values.shape[1:])
        return sums.index_put_((to_device_of(values, segment_indices),), values, accumulate=True)
    if values.ndim == 1:
        return np.bincount(segment_indices, values, segment_count)
    row_count = len(values)
    entries = np.ones(row_count), (segment_indices, np.arange(row_count))
    return np.asarray(csr_array(entries, (segment_count, row_count)) @ values)


def find_top_k(values: Array, k: int, is_sorted: bool = True) -> tuple[Array, Array]:
    """Find the `k` smallest values in each row of a (row_count, column_count) array.

    Returns:
        The values and their column indices, each of shape (row_count, k). They ascend if
        `is_sorted` is True.
    """
    if is_numpy(values):
        indices = np.argpartition(values, k - 1, axis=1)[:, :k]
        if is_sorted:
            order = np.take_along_axis(values, indices, 1).argsort(axis=1, kind="stable")
            indices = np.take_along_axis(indices, order, 1)
        return np.take_along_axis(values, indices, 1), indices
    row_count, column_count = values.shape
    group_count = column_count // TOP_K_GROUP_SIZE
    if group_count < 4 * k:
        smallest, indices = values.topk(k, largest=False)
        return smallest, indices
    # `topk` reads its input many times. The k smallest values lie in the k groups of columns with
    # the smallest minima, which one pass finds.
    grouped_count = group_count * TOP_K_GROUP_SIZE
    minima = values[:, :grouped_count].unflatten(1, (TOP_K_GROUP_SIZE, group_count)).amin(1)
    group_indices = minima.topk(k, largest=False, sorted=False).indices
    offsets = torch.arange(0, grouped_count, group_count, device=values.device)
    remainder = torch.arange(grouped_count, column_count, device=values.device)
    members = (group_indices[:, None] + offsets[:, None]).flatten(1)
    candidates = torch.cat([members, remainder.expand(row_count, -1)], dim=1)
    smallest, order = values.gather(1, candidates).topk(k, largest=False)
    return smallest, candidates.gather(1, order)


def compute_row_keys(rows: Array) -> list[int]:
    """Return an integer for each row of a 2-D array, which equal rows share."""
    if is_numpy(rows):
        return [hash(row.tobytes()) for row in np.ascontiguousarray(rows)]
    return list(torch.unique(rows, dim=0, return_inverse=True)[1].tolist())


def set_diagonal(matrices: Array, value: float) -> None:
    """Assign `value` to the diagonals of an array of shape (..., size, size), in place."""
    if is_numpy(matrices):
        np.einsum("...ii->...i", matrices)[...] = value
    else:
        matrices.diagonal(dim1=-2, dim2=-1).fill_(value)


def compute_eigenvalues(matrices: Array) -> np.ndarray:
    """Return the ascending eigenvalues of symmetric (..., size, size) matrices, on the host."""
    if is_numpy(matrices):
        return np.linalg.eigvalsh(matrices)
    return to_numpy(torch.linalg.eigvalsh(matrices))
