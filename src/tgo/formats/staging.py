"""Temporary directories beside an output directory, and the cleanup after a killed process."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PREFIX = ".tgo-staging-"


@contextmanager
def create_staging_directory(output_directory: Path) -> Iterator[Path]:
    """Yield an empty directory on the file system of `output_directory`, which need not exist."""
    resolved = output_directory.resolve()
    parent = next(directory for directory in (resolved, *resolved.parents) if directory.exists())
    for directory in {parent, resolved.parent}:
        _remove_abandoned_directories(directory)
    with (
        tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent, ignore_cleanup_errors=True) as root,
        FileLock(Path(root, "lock")),
    ):
        Path(root, "work").mkdir()
        yield Path(root, "work")


def _remove_abandoned_directories(parent: Path) -> None:
    """Remove each staging directory whose lock is free: the OS releases it when a process ends."""
    # `work` is created after the lock is acquired, so a starting process is never matched.
    for work_directory in parent.glob(f"{PREFIX}*/work"):
        root = work_directory.parent
        # filelock's Timeout is an OSError, as is the PermissionError for another user's directory.
        with suppress(OSError):
            with FileLock(root / "lock", blocking=False):
                shutil.rmtree(work_directory)
            shutil.rmtree(root)
