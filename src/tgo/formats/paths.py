"""Shortens absolute paths before they are stored, because they contain the user's name."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

# An absolute path at the start of a text, or after a space and up to the next comma.
ABSOLUTE_PATH = re.compile(r"^(?:/|[A-Za-z]:[\\/]|\\\\).+|(?<= )(?:/|[A-Za-z]:[\\/])[^ ,][^,]*")
HASH_LENGTH = 6


def redact_paths(text: str) -> str:
    """Replace each absolute path in `text` with its last component and a hash: `photos#3fa2c1`.

    The hash keeps two sources of the same name distinct when runs are compared.
    """
    return ABSOLUTE_PATH.sub(lambda match: _redact_path(match[0]), text)


def shorten_paths(names: Iterable[str]) -> dict[str, str]:
    """Map each absolute path among `names` to a relative one. Distinct names stay distinct.

    Paths become relative to their common directory. If that would keep the name of the home
    directory or collide with another of `names`, each path's directory is redacted instead.
    """
    unique_names = set(names)
    paths = {name: Path(name) for name in unique_names if os.path.isabs(name)}
    if not paths:
        return {}
    if len({path.anchor for path in paths.values()}) == 1:
        root = Path(os.path.commonpath([path.parent for path in paths.values()]))
        shortened = {name: path.relative_to(root).as_posix() for name, path in paths.items()}
        is_distinct = len(set(shortened.values()) - unique_names) == len(paths)
        if is_distinct and root not in Path.home().parents:
            return shortened
    return {name: f"{_redact_path(str(path.parent))}/{path.name}" for name, path in paths.items()}


def _redact_path(path: str) -> str:
    path = path.rstrip("/\\")
    name = "~" if path == str(Path.home()) else re.split(r"[/\\]", path)[-1]
    return f"{name}#{hashlib.sha256(os.fsencode(path)).hexdigest()[:HASH_LENGTH]}"
