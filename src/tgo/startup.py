"""Shortens the start of tgo's own processes. The library does not change a user's process.

Modules live as long as the process, yet the garbage collector would scan them repeatedly.
"""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Only before any work: a cycle that exists at its end is not freed until exit."""
    gc.disable()
    try:
        yield
    finally:
        keep_what_exists()


def keep_what_exists() -> None:
    gc.freeze()
    # Frozen objects are never finalized, which nanobind extensions such as triton report as leaks.
    atexit.register(gc.unfreeze)
    gc.enable()
