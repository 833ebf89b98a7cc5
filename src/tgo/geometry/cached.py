"""A cached property for objects that several threads read."""

import threading
from collections.abc import Callable
from typing import Any


class cached[T]:
    """Threads wait only for the same value of the same object, which is then computed once.

    `functools.cached_property` takes no lock.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        name, known = self.compute.__name__, instance.__dict__
        with _TURNS.setdefault((id(instance), name), threading.Lock()):
            try:
                if name not in known:
                    known[name] = self.compute(instance)
            finally:
                _TURNS.pop((id(instance), name), None)
        value: T = known[name]
        return value


_TURNS: dict[tuple[int, str], threading.Lock] = {}  # apart from the objects, which get pickled
