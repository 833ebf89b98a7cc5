"""How many threads the numerical libraries may start."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import faiss
from threadpoolctl import ThreadpoolController

# A BLAS has one limit for the whole process. However a program's threads overlap, the last of
# them to leave must restore what the first one found.
_LIMITS: list[Any] = []
_TURN = threading.Lock()


def threads_at_hand() -> int:
    return int(faiss.omp_get_max_threads())


@contextmanager
def at_most(threads: int) -> Iterator[None]:
    with _TURN:
        _LIMITS.append(_libraries().limit(limits=min(threads, threads_at_hand())))
    try:
        yield
    finally:
        with _TURN:
            _LIMITS.pop().restore_original_limits()


@contextmanager
def without_openmp() -> Iterator[None]:
    """Once FAISS has started its own threads, a forked process would wait for them for ever."""
    before = threads_at_hand()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()  # finding them takes as long as measuring a small layer
