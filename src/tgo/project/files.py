"""Reads an experiment repo's text files, and changes several files at once, with a backup."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tgo.errors import TgoError
from tgo.formats.storage import writing


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TgoError(f"{path} is not UTF-8 ({error}). Save it as UTF-8.") from None


def encode_like(text: str, path: Path) -> bytes:
    """Encode `text` with the line endings of the file at `path`."""
    has_crlf = path.exists() and b"\r\n" in path.read_bytes()
    return (text.replace("\n", "\r\n") if has_crlf else text).encode()


def apply_changes(
    directory: Path, content_by_name: Mapping[str, bytes | None], backup_prefix: str
) -> Path | None:
    """Write all files, in order, or restore them all if one fails or the user interrupts.

    Args:
        directory: The experiment repo.
        content_by_name: The new content by relative path. None deletes the file.
        backup_prefix: Starts the name of the backup directory in `.tgo/`.

    Returns:
        The backup directory with the previous files, or None if no file had to change.
    """
    previous = {name: _read_optional(directory / name) for name in content_by_name}
    changed_names = [name for name in content_by_name if content_by_name[name] != previous[name]]
    if not changed_names:
        return None
    (directory / ".tgo").mkdir(exist_ok=True)
    backup_directory = Path(tempfile.mkdtemp(prefix=backup_prefix, dir=directory / ".tgo"))
    for name in changed_names:
        _write_optional(backup_directory / name, previous[name])
    try:
        for name in changed_names:
            _write_optional(directory / name, content_by_name[name])
    except BaseException:
        # A rename needs no disk space, so this also works after the disk has filled up.
        for name in changed_names:
            if previous[name] is None:
                _write_optional(directory / name, None)
            elif _read_optional(directory / name) != previous[name]:
                shutil.move(backup_directory / name, (directory / name).resolve())
        shutil.rmtree(backup_directory)
        raise
    return backup_directory


def _read_optional(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _write_optional(path: Path, content: bytes | None) -> None:
    if content is None:
        if path.exists():
            path.unlink()
        return
    with writing(path.resolve()) as temporary_path:  # resolved, so that a link stays a link
        temporary_path.write_bytes(content)
        if path.exists():
            shutil.copymode(path, temporary_path)
