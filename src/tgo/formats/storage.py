"""What all stored formats share: a version, whole-file writes, and errors that name the file."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tgo.errors import TgoError

RESTORE = (
    "In an experiment repo, restore it with `dvc checkout --force` or `dvc pull --force`, "
    "or make it again with `dvc repro`."
)


def stamp(kind: str, version: int) -> dict[str, Any]:
    return {"format": f"tgo-{kind}", "version": version}


def check_stamp(meta: dict[str, Any], expected: dict[str, Any], path: Path) -> None:
    if meta.get("format") != expected["format"]:
        raise TgoError(f"{path} is not in the {expected['format']} format.")
    if meta["version"] > expected["version"]:
        raise TgoError(
            f"{path} has {expected['format']} version {meta['version']}, and this tgo reads up "
            f"to version {expected['version']}. Upgrade tgo to open it."
        )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever a parser raises on a broken file into advice."""
    try:
        yield
    except TgoError, MemoryError:
        raise
    except Exception as error:
        raise TgoError(f"{path} is missing or damaged ({error}). {RESTORE}") from error


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yields a temporary path that becomes `path` only once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield partial
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Returns once the file would survive a power cut."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def format_json(content: object) -> str:
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def write_json(path: Path, content: object) -> None:
    with writing(path) as partial:
        partial.write_text(format_json(content))


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_space(folder: Path, size: int, what: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if "DVC_ROOT" in os.environ:
        size, what = 2 * size, f"{what} and their copy in DVC's cache"
    free = shutil.disk_usage(folder).free
    if size > free:
        raise TgoError(
            f"{what} need {size / 1e9:,.2f} GB, and the disk of {folder} has {free / 1e9:,.2f} GB "
            "free. Make room (`dvc gc --workspace`, `tgo work --clear`) and run again."
        )


@dataclass(frozen=True)
class Excerpt:
    """One of many files that lie end to end in a larger one."""

    path: Path
    start: int
    end: int
    name: str

    def read_bytes(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.start)
            return file.read(self.end - self.start)

    def __str__(self) -> str:
        return self.name
