"""Faster ways for a CPU to compute the same model. They are fixed, never chosen by a timing."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.grad import conv2d_weight

from tgo.models.patching import patched

# Up to these, two plain products beat torch's fused attention. They keep every map in memory.
MOST_TOKENS_UNFUSED = {"bf16": 400, "fp32": 32}
FEWEST_FOR_ONEDNN = 20_480  # values; with no more, torch takes a slow convolution of its own
FEWEST_ROWS_GROUPED = 64  # smaller matrices gain nothing from it
IS_X86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4  # from glibc's malloc.h


@contextmanager
def tuned_for_cpu(model: Any, precision: str) -> Iterator[None]:
    with ExitStack() as patches:
        if IS_X86:
            tokens = getattr(getattr(model, "patch_embed", None), "num_patches", None)
            for module in model.modules():
                if precision == "fp32" and _is_plain_linear(module):
                    forward = partial(_linear_as_convolution, module)
                    patches.enter_context(patched(module, "forward", forward))
                if tokens and getattr(module, "fused_attn", False):
                    fused = tokens > MOST_TOKENS_UNFUSED.get(precision, 0)
                    patches.enter_context(patched(module, "fused_attn", fused))
        yield


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    """Stops glibc from returning each large activation to the system, to be faulted in again.

    glibc stops adapting its thresholds once they are set, so only tgo's own processes do this.
    They end at the most that it would have adapted them to.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(MMAP_MAX, 0)
    libc.mallopt(TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(MMAP_MAX, 65536)
        libc.mallopt(MMAP_THRESHOLD, 2**25)
        libc.mallopt(TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)


def linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """torch gives float32 products to MKL, which runs at half rate on AMD processors, and
    convolutions to oneDNN, which does not. In channels-last order this copies nothing."""
    column = inputs.reshape(1, -1, 1, weight.shape[1]).permute(0, 3, 1, 2)
    # Dilation does nothing to a 1 × 1 kernel, but without it one thread goes back to MKL.
    outputs = nn.functional.conv2d(column, weight[:, :, None, None], bias, dilation=2)
    return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], len(weight))


def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """left @ right for stacks of matrices, as a convolution with a group for each."""
    rows, inner = left.shape[-2:]
    suits = suits_onednn(left) and suits_onednn(right) and left.shape[:-2] == right.shape[:-2]
    if not suits or rows < FEWEST_ROWS_GROUPED or torch.is_autocast_enabled("cpu"):
        return left @ right
    planes = right.contiguous().view(1, -1, right.shape[-1], 1)
    kernels = left.contiguous().view(-1, inner, 1, 1)
    outputs = nn.functional.conv2d(planes, kernels, groups=len(kernels) // rows)
    return outputs.view(*left.shape[:-1], -1)


def gram(stack: torch.Tensor) -> torch.Tensor:
    """Σ m @ m.T over a stack of matrices, which is the gradient of a convolution's weights.

    NumPy's product would use the symmetry, but its threads would fight torch's.
    """
    if not suits_onednn(stack):
        return torch.einsum("nik,njk->ij", stack, stack)
    if len(stack) == 1 and stack.is_contiguous():  # half the scratch memory for long rows
        return linear(stack[0], stack[0], None)
    planes, size = stack[:, :, None], stack.shape[1]  # channels-first or -last, as the stack lies
    summed: torch.Tensor = conv2d_weight(planes, (size, size, 1, 1), planes, dilation=2)
    return summed[..., 0, 0]


def suits_onednn(inputs: torch.Tensor) -> bool:
    plain = inputs.is_cpu and inputs.dtype == torch.float32 and not inputs.is_nested
    return IS_X86 and plain and inputs.numel() > FEWEST_FOR_ONEDNN


def _is_plain_linear(module: nn.Module) -> bool:
    return (
        type(module) is nn.Linear
        and "forward" not in vars(module)  # another library has patched it
        and module.weight.dtype == torch.float32
        and module.weight.numel() > 0
    )


def _linear_as_convolution(layer: nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    if not suits_onednn(inputs):
        return nn.Linear.forward(layer, inputs)
    return linear(inputs, layer.weight, layer.bias).contiguous()
