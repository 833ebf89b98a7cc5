"""The signal by which a scheduler says that time is nearly up."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from tgo.models import distributed

STEPS_BETWEEN_VOTES = 10  # a vote makes the host wait for the GPU


@contextmanager
def listening(device: torch.device) -> Iterator[Callable[[int], bool]]:
    """Gives a function of the step that says, alike in every process, whether to stop after it."""
    heard: list[int] = []

    def should_stop(step: int) -> bool:
        if distributed.size() == 1:
            return bool(heard)
        if step % STEPS_BETWEEN_VOTES:
            return False
        return bool(distributed.summed(torch.tensor(len(heard), device=device)))

    warning = getattr(signal, "SIGUSR1", None)  # Windows has none
    before = warning and signal.signal(warning, lambda number, _: heard.append(number))
    try:
        yield should_stop
    finally:
        if warning:
            signal.signal(warning, before)
