"""The processes that share a stage under torchrun. Alone, each of these does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist

from tgo.console import say
from tgo.errors import TgoError

PATIENCE = timedelta(hours=6)  # one process may extract a whole checkpoint while the others wait


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    if device.type == "cuda":
        gpu = device.index + int(os.environ["LOCAL_RANK"])
        if gpu >= torch.cuda.device_count():
            raise TgoError(
                f"compute.processes exceeds the {torch.cuda.device_count()} GPU(s) here."
            )
        torch.cuda.set_device(gpu)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    yield
    wait()
    dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def leads() -> bool:
    return rank() == 0


def say_once(message: str) -> None:
    if leads():
        say(message)


def my_columns[Rows: (np.ndarray, torch.Tensor)](batches: Rows) -> Rows:
    """This process's part of each global batch."""
    return batches[:, rank() :: size()]


def summed(value: torch.Tensor) -> torch.Tensor:
    """Over all processes."""
    if dist.is_initialized():
        dist.all_reduce(value := value.clone())
    return value


def wait() -> None:
    if dist.is_initialized():
        dist.barrier()


def gathered[T](value: T) -> list[T]:
    """Each process's, by rank."""
    values = [value] * size()
    if dist.is_initialized():
        dist.all_gather_object(values, value)
    return values
