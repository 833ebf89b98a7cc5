"""Spreads independent pieces of work over threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

import faiss

from tgo.geometry.cores import at_most, threads_at_hand

_AROUND: ContextVar[_Batch | None] = ContextVar("around", default=None)


def map_threads[T, R](
    work: Callable[[T], R], items: Sequence[T], at_once: int | None = None
) -> list[R]:
    """Small decompositions gain little from a threaded BLAS, so each piece gets one core.

    A piece may hand out pieces in turn. Threads that have run out of work help with those.
    """
    around = _AROUND.get()
    threads = max(at_once or 1, threads_at_hand())
    if at_once == 1 or len(items) < 2 or (threads == 1 and around is None):
        return [work(item) for item in items]
    batch = _Batch(work, items, at_once, around)
    if around is not None:
        return batch.finish()
    # This thread works too: one that only waited would leave its heap idle beside the others'.
    with at_most(1):
        pool = _pool(threads - 1, os.getpid())
        helpers = [pool.submit(batch.serve) for _ in range(threads - 1)]
        try:
            return batch.finish()
        finally:
            wait([helper for helper in helpers if not helper.cancel()])


class _Batch:
    """The pieces of one call, and the calls that they have made."""

    def __init__(
        self,
        work: Callable[[Any], Any],
        items: Sequence[Any],
        at_once: int | None,
        around: _Batch | None,
    ) -> None:
        self.work, self.at_once, self.context = work, at_once or len(items), copy_context()
        self.waiting, self.running = deque(enumerate(items)), 0
        self.results: list[Any] = [None] * len(items)
        self.failures: list[BaseException] = []
        self.around = around
        self.inner: list[_Batch] = []
        # Entered directly: Ctrl-C within a Condition's `__enter__` would leave it locked.
        self.lock: threading.RLock = around.lock if around else threading.RLock()
        self.change: threading.Condition = (
            around.change if around else threading.Condition(self.lock)
        )

    def finish(self) -> list[Any]:
        siblings = self.around.inner if self.around else []
        try:
            with self.lock:
                siblings.append(self)
                self.change.notify_all()
            self.serve()
        except BaseException as interruption:
            self._fail(interruption)
            raise
        with self.lock:
            siblings.remove(self)
        if self._given_up():
            raise self.failures[0] if self.failures else CancelledError
        return self.results

    def serve(self) -> None:
        """Only this batch and those within it: another's piece might need a lock that we hold."""
        while True:
            with self.lock:
                while (batch := self._open()) is None:
                    if not self.running or self._given_up():
                        return
                    self.change.wait()
                index, item = batch.waiting.popleft()
                batch.running += 1
            batch.context.copy().run(batch._run, index, item)

    def _open(self) -> _Batch | None:
        if self._given_up():
            return None
        if self.waiting and self.running < self.at_once:
            return self
        return next(filter(None, (batch._open() for batch in self.inner)), None)

    def _run(self, index: int, item: Any) -> None:
        try:
            _AROUND.set(self)
            self.results[index] = self.work(item)
        except BaseException as failure:
            self._fail(failure)
            if isinstance(failure, KeyboardInterrupt):  # it ends every batch, not only this one
                raise
        finally:
            with self.lock:
                self.running -= 1
                self.change.notify_all()

    def _fail(self, failure: BaseException) -> None:
        with self.lock:
            self.failures.append(failure)
            self.change.notify_all()

    def _given_up(self) -> bool:
        return bool(self.failures or (self.around and self.around._given_up()))


@cache
def _pool(threads: int, _process: int) -> ThreadPoolExecutor:
    """Kept, because new threads may get new heaps, each of which holds on to its peak.

    A forked process inherits no threads, and needs its own.
    """
    return ThreadPoolExecutor(threads, initializer=faiss.omp_set_num_threads, initargs=(1,))
