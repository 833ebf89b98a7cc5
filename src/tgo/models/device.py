"""Which device runs a model, and at what precision."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from typing import Any

import torch

from tgo.compute import granted_cores
from tgo.console import say
from tgo.errors import TgoError, listing
from tgo.models.cpu import tuned_for_cpu
from tgo.models.patching import patched

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# On x86 and on Arm. torch emulates the precision on a CPU that has none of them.
CPU_CAPABILITIES = {
    "bf16": ("avx512_bf16", "amx_bf16", "bf16"),
    "fp16": ("avx512_fp16", "amx_fp16", "fp16_arith"),
}


def pick_device(choice: str) -> torch.device:
    """Resolve `choice` for a stage or command. Also sets torch's thread count and current GPU."""
    torch.set_num_threads(min(torch.get_num_threads(), granted_cores()))
    device = resolve_device(choice)
    if device.type == "cuda":  # streams, graphs and random states belong to the current device
        torch.cuda.set_device(device)
    return device


def resolve_device(choice: str) -> torch.device:
    """Return the device for "auto", "cpu", "cuda", "cuda:N" or "mps", or raise if it is absent."""
    if choice == "cpu":  # asking about a card would start CUDA
        return torch.device(choice)
    if obstacle := cuda_obstacle():
        say(obstacle)
    cards = 0 if obstacle else torch.cuda.device_count()
    counts = {"cuda": cards, "mps": int(torch.mps.is_available()), "cpu": 1}
    kind, _, number = choice.partition(":")
    if kind == "auto":
        kind = next(name for name, count in counts.items() if count)
    if not (number or "0").isdecimal() or int(number or 0) >= counts.get(kind, 0):
        found = listing(name for name, count in counts.items() if count)
        raise TgoError(f"The device is {choice!r}, but torch finds only {found}.")
    if kind == "cuda":
        return torch.device(kind, int(number) if number else torch.cuda.current_device())
    return torch.device(kind)


def cuda_obstacle() -> str | None:
    """Why the cards that the driver lists cannot be used, if there are any."""
    if not torch.cuda.device_count():
        return None
    if not torch.cuda.is_available():
        return f"CUDA {torch.version.cuda} does not start here. Is the driver too old for it?"
    built = [int(level) for level in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor < min(built, default=0):
        return f"This torch has no code for a GPU as old as the {torch.cuda.get_device_name()}."
    return None


def device_of(model: torch.nn.Module) -> torch.device:
    return next(chain(model.parameters(), model.buffers()), torch.zeros(())).device


def pick_precision(choice: str, device: torch.device) -> str:
    """By the kind of device and never by a timing, so that a run can be repeated."""
    if choice != "auto":
        capabilities = CPU_CAPABILITIES.get(choice) if device.type == "cpu" else None
        if capabilities and not any(map(torch.cpu.get_capabilities().get, capabilities)):
            raise TgoError(
                f"precision={choice} needs instructions that this CPU lacks, and would run many "
                "times slower than fp32. Set train.precision and extract.precision to fp32."
            )
        return choice
    if device.type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    mixed = precision != "fp32"
    return torch.autocast(device.type, DTYPES[precision] if mixed else None, enabled=mixed)


def tuned(model: torch.nn.Module, precision: str) -> AbstractContextManager[None]:
    return tuned_for_cpu(model, precision) if device_of(model).type == "cpu" else nullcontext()


@contextmanager
def whole_float32() -> Iterator[None]:
    """CUDA's convolutions keep ten bits by default. Products keep ten or seven, on a CPU too,
    after a training script's `torch.set_float32_matmul_precision`."""
    backends: Any = torch.backends
    with (
        patched(backends.cudnn.conv, "fp32_precision", "ieee"),
        patched(backends.cuda.matmul, "fp32_precision", "ieee"),
        patched(backends.mkldnn.matmul, "fp32_precision", "ieee"),
    ):
        yield


def to_float64(values: torch.Tensor) -> torch.Tensor:
    """Apple's MPS has no float64, so there sums are kept on the host."""
    return (values.cpu() if values.device.type == "mps" else values).double()
