"""Selects the device that measures features, and recovers when it runs out of memory."""

import gc
import math
import shutil
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

# torch takes seconds to import, and brings a second OpenMP runtime beside that of FAISS.
lazy import torch

from tgo.console import say
from tgo.errors import TgoError
from tgo.geometry.backend import MAX_DEVICE_CHUNK_SIZE, Device, use_device_chunk_size
from tgo.limits import is_within_cpu_limits
from tgo.models.memory import is_out_of_memory
lazy from tgo.models.device import resolve_device, whole_float32
lazy from tgo.models.transfer import get_available_memory

MIN_GPU_LAYER_SIZE = 2**23  # values in the largest layer, for `auto` to select a GPU
MIN_DEVICE_CHUNK_SIZE = 2**16
BYTES_PER_CHUNK_VALUE = 2**10  # of available memory: threads each hold several float64 chunks
CHUNK_SIZE_DIVISOR = 16  # after each out-of-memory error


def select_device(choice: str, layer_shapes: Iterable[tuple[int, ...]]) -> Device:
    """Return the CUDA device that measures, or None for NumPy on the CPU.

    Args:
        choice: "auto", "cpu", "cuda", "cuda:N" or "mps". MPS has no float64, so it selects the CPU.
        layer_shapes: (sample_count, feature_count) of each layer. For small layers, "auto" selects
            the CPU, to avoid the GPU's start and launch costs.
    """
    if choice == "cpu":
        return None
    may_have_gpu = "torch" in sys.modules or shutil.which("nvidia-smi")
    if choice == "auto" and not (may_have_gpu and has_large_layer(layer_shapes)):
        return None
    device = resolve_device(choice)
    return str(device) if device.type == "cuda" else None


def has_large_layer(layer_shapes: Iterable[tuple[int, ...]]) -> bool:
    """Whether any (sample_count, feature_count) is large enough to gain from a GPU."""
    return any(
        math.prod(shape) >= MIN_GPU_LAYER_SIZE or not is_within_cpu_limits(shape)
        for shape in layer_shapes
    )


def run_on_device[T](task_fn: Callable[[Device], T], device: Device, has_fallback: bool) -> T:
    """Return `task_fn(device)`. After an out-of-memory error, call it again with smaller chunks.

    Args:
        task_fn: It must be safe to call again after it has raised.
        device: The result of `select_device`.
        has_fallback: Whether to call `task_fn(None)` if the smallest chunks do not fit either.
    """
    if device is None:
        return task_fn(None)
    torch_device, max_chunk_size = torch.device(device), MAX_DEVICE_CHUNK_SIZE
    while max_chunk_size >= MIN_DEVICE_CHUNK_SIZE:
        try:
            max_chunk_size = min(max_chunk_size, _get_affordable_chunk_size(torch_device))
            with (
                use_device_chunk_size(max_chunk_size),
                _use_default_stream(torch_device),
                whole_float32(),  # the error bound of the neighbor search assumes IEEE float32
                torch.autocast(torch_device.type, enabled=False),
                torch.inference_mode(False),  # other threads modify this thread's tensors
            ):
                # torch loads its CUDA solvers on first use, which is not thread-safe.
                torch.linalg.eigvalsh(torch.eye(2, dtype=torch.float64, device=device))
                return task_fn(device)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        gc.collect()  # the traceback's frames hold tensors in reference cycles
        max_chunk_size //= CHUNK_SIZE_DIVISOR
    if not has_fallback:
        raise TgoError(
            f"device={device} is out of memory, and the features exceed the limits of a CPU. "
            "Free the GPU, or measure fewer samples."
        )
    say(f"device={device} is out of memory. Measuring on the CPU.")
    return task_fn(None)


def _use_default_stream(device: torch.device) -> AbstractContextManager[object]:
    """Worker threads use the default stream, and share tensors with the calling thread."""
    if device.type != "cuda":
        return nullcontext()
    torch.cuda.current_stream(device).synchronize()
    return torch.cuda.stream(torch.cuda.default_stream(device))


def _get_affordable_chunk_size(device: torch.device) -> int:
    """Return a power of two, so that small changes in free memory do not change the rounding."""
    if device.type != "cuda":
        return MAX_DEVICE_CHUNK_SIZE
    value_count = max(MIN_DEVICE_CHUNK_SIZE, get_available_memory(device) // BYTES_PER_CHUNK_VALUE)
    return 1 << (value_count.bit_length() - 1)
