"""The scratch folder in which a stage works until its outputs are whole.

DVC deletes a stage's outputs before it runs, so unfinished work has to live elsewhere. A folder
is named by a hash of all that shapes the result: other parameters, code or data never find it.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tgo.console import say

HANDED_OVER = "handed-over.json"


def work_root() -> Path:
    # $DVC_ROOT is the main repo even inside a queued experiment, whose own folder is temporary.
    return Path(os.environ.get("DVC_ROOT", ".")).resolve() / ".tgo" / "work"


@contextmanager
def claim(name: str, fresh: bool) -> Iterator[Path]:
    """Holds the folder for this process. An identical run waits its turn."""
    folder = work_root() / name
    lock = _lock(folder)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"An identical run is at work in {folder}. Waiting for it.")
        lock.acquire()
    try:
        if fresh:
            discard(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for partial in (*folder.rglob(".[0-9]*"), *folder.rglob("*.partial")):  # cut-off writes
            partial.unlink(missing_ok=True)
        yield folder
    finally:
        if folder.is_dir() and not any(path.is_file() for path in folder.rglob("*")):
            shutil.rmtree(folder)
        lock.release()


def hand_over(folder: Path, outputs: list[str]) -> None:
    """Links the outputs into the workspace.

    The folder stays until DVC has recorded the stage: hashing large outputs takes long enough
    to be killed in, and DVC would then delete them.
    """
    for output in outputs:
        source, target = folder / output, Path(output)
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(source, target, copy_function=_link)
        else:
            target.unlink(missing_ok=True)
            _link(str(source), str(target))
    lock_file = Path("dvc.lock").resolve()
    (folder / HANDED_OVER).write_text(json.dumps([str(lock_file), _modified(lock_file)]))


def clear_recorded() -> None:
    """Removes the folders whose outputs DVC has recorded since they were handed over."""
    for marker in work_root().glob(f"*/{HANDED_OVER}"):
        try:
            lock_file, modified = json.loads(marker.read_text())
        except OSError, ValueError:  # another run is writing or removing it
            continue
        if _modified(Path(lock_file)) != modified:
            remove(marker.parent)


def leftovers() -> list[tuple[Path, int]]:
    """Each folder, with its size in bytes."""
    return [
        (folder, sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()))
        for folder in sorted(work_root().glob("*"))
    ]


def remove(folder: Path) -> bool:
    """Deletes a folder unless a run holds it."""
    try:
        with _lock(folder).acquire(blocking=False):
            discard(folder)
    except Timeout:
        return False
    return True


def discard(folder: Path) -> None:
    # Renamed first: half of a deleted folder must not look like work to resume.
    doomed = folder.with_name(f"deleted-{os.getpid()}-{folder.name}")
    if folder.exists():
        shutil.rmtree(folder.rename(doomed))


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.parent.with_name("locks") / folder.name)


def _modified(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another disk, or one without hard links
        shutil.copyfile(source, target)
