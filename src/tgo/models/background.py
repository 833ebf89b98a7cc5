"""Overlaps file I/O with the work of an accelerator."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import torch

type Task = Callable[[], object]


@contextmanager
def run_in_background(
    device: torch.device, max_pending: int = 1
) -> Iterator[Callable[[Task], None]]:
    """Yield a function that submits tasks to one background thread, which runs them in order.

    After a task raises, no later task runs, and a later submission or the exit raises its error.
    The exit waits for all tasks.

    Args:
        device: On a CPU, tasks run at submission: the model already uses every core.
        max_pending: A submission blocks while this many tasks are unfinished. It bounds the memory
            that their arguments hold.
    """
    pending: deque[Future[None]] = deque()

    def run_task(task: Task, previous: Future[None] | None) -> None:
        if previous is not None:
            previous.result()
        task()

    def submit_task(task: Task) -> None:
        if device.type == "cpu":
            task()
            return
        if len(pending) == max_pending:
            pending.popleft().result()
        pending.append(executor.submit(run_task, task, pending[-1] if pending else None))

    with ThreadPoolExecutor(1) as executor:
        yield submit_task
    for future in pending:
        future.result()


def prefetch_items[K, V](
    read_fn: Callable[[K], V], keys: Iterable[K], device: torch.device, worker_count: int = 1
) -> Iterator[V]:
    """Yield `read_fn(key)` for each key, with up to `worker_count` later keys read in threads.

    If `device` is a CPU, each key is read on demand.
    """
    if device.type == "cpu":
        yield from map(read_fn, keys)
        return
    pending: deque[Future[V]] = deque()
    with ThreadPoolExecutor(worker_count) as executor:
        for key in keys:
            pending.append(executor.submit(read_fn, key))
            if len(pending) > worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
