"""Copies between the host and a CUDA device that do not block the host."""

from functools import lru_cache

import numpy as np
import torch

RESIDENT_MEMORY_FRACTION = 0.5  # of the available device memory, for one dataset's pixels


def get_available_memory(device: torch.device) -> int:
    """Return the bytes that this process can still allocate on a CUDA `device`.

    It empties torch's cache, which other libraries and CUDA graphs cannot share.
    """
    torch.cuda.empty_cache()
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    allowed_bytes = int(torch.cuda.get_per_process_memory_fraction(device) * total_bytes)
    return max(0, min(free_bytes, allowed_bytes - torch.cuda.memory_reserved(device)))


def is_resident_size(byte_count: int, device: torch.device) -> bool:
    """Return whether `byte_count` bytes of pixels should stay on `device` between passes.

    The peak memory use so far is left free.
    """
    if device.type != "cuda":
        return False
    activation_bytes = torch.cuda.max_memory_allocated(device) - torch.cuda.memory_allocated(device)
    spare_bytes = get_available_memory(device) - activation_bytes
    return byte_count <= RESIDENT_MEMORY_FRACTION * spare_bytes


def copy_to_device(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return `values` on `device`. A copy to CUDA is asynchronous, through pinned memory."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@lru_cache(maxsize=256)
def get_index_tensor(indices: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """Return a cached int64 tensor. Indexing a CUDA tensor with a list synchronizes the host."""
    with torch.inference_mode(False):
        return copy_to_device(torch.tensor(indices, dtype=torch.int64), device)
