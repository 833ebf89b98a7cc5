"""Messages and progress bars. Both go to stderr, so that stdout holds only results."""

import sys
from collections.abc import Iterable


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def progress[T](items: Iterable[T], title: str, total: int | None = None) -> Iterable[T]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    if not console.is_terminal:
        return items
    return track(items, title, total, console=console, transient=True, refresh_per_second=4)
