"""The one error that users are meant to read."""

from collections.abc import Iterable


class TgoError(ValueError):
    """Bad input or a fault that the user can mend. Commands show it without a traceback."""


def listing(items: Iterable[object], most: int = 20, separator: str = ", ") -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    rest = [f"and {len(names) - most} more"] if len(names) > most else []
    return separator.join(names[:most] + rest)
