"""The last release's code, from this repo's history, to time against."""

import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path

RELEASED = "bd15329"
_SCRATCH = tempfile.TemporaryDirectory()


@cache
def released_source():
    archive = Path(_SCRATCH.name, "released.tar")
    command = ["git", "archive", "--output", archive, RELEASED]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    with tarfile.open(archive) as files:
        files.extractall(_SCRATCH.name, filter="data")
    return Path(_SCRATCH.name, "src")
