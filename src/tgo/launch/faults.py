"""Ends a command with a message instead of a traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from tgo.console import say
from tgo.errors import TgoError


@contextmanager
def plain_errors(after_a_stop: str = "") -> Iterator[None]:
    try:
        yield
    except TgoError as error:
        say(f"Error: {error}")
        raise SystemExit(1) from None
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        raise
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        say(f"Error: the disk is full. Make room. {after_a_stop}" if full else f"Error: {error}")
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        say(f"Interrupted. {after_a_stop}")
        raise SystemExit(130) from None
