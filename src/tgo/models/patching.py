"""Changing an attribute for a while."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def patched(owner: object, name: str, value: object) -> Iterator[None]:
    """A method is hidden by the patch, and shows again afterwards."""
    hides_method = name not in vars(owner) and callable(getattr(owner, name))
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if hides_method:
            delattr(owner, name)
        else:
            setattr(owner, name, before)
