"""The rule for every writer: replace only the files that tgo wrote and nobody has changed."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from filelock import FileLock

from tgo.console import say
from tgo.errors import TgoError, listing
from tgo.formats.ledger import LEDGER, Ledger, Writer, list_legacy_files
from tgo.formats.storage import digest

LOCK = ".tgo-lock"


@dataclass(frozen=True)
class OutputDirectory:
    """One writer's files in a directory that may also hold the user's.

    Attributes:
        path: The directory. It need not exist.
        writer: The section of the ledger that lists these files.
        retained: Subdirectories that `commit` neither verifies nor removes.
        unverified: Subdirectories that tgo wrote but the ledger does not list.
    """

    path: Path
    writer: Writer
    retained: Collection[str] = ()
    unverified: Collection[str] = ()

    def check_writable(self, names: Iterable[str]) -> None:
        """Raise TgoError if the previous output was edited, or if one of `names` is the user's."""
        if self.path.exists() and not self.path.is_dir():
            raise TgoError(f"{self.path} is a file, but should be a directory.")
        ledger = Ledger.from_directory(self.path)
        checksum_by_name = self._get_replaceable_checksums(ledger)
        if edited := [
            name
            for name, checksum in checksum_by_name.items()
            if (path := self.path / name).exists() and (path.is_dir() or digest(path) != checksum)
        ]:
            raise TgoError(
                f"{self.path} has {listing(edited)}, changed since tgo wrote it. Nothing was "
                "replaced. Rename or move what you changed, or choose another output directory."
            )
        unverified = self._list_unverified(ledger)
        new_names = (
            name
            for name in names
            if name not in checksum_by_name and not _is_within(name, unverified)
        )
        if foreign := dict.fromkeys(filter(None, map(self._find_conflict, new_names))):
            raise TgoError(
                f"{self.path} already has {listing(foreign)}, which tgo did not write. Nothing was "
                "replaced. Rename or move it, or choose another output directory."
            )

    def commit(self, staging_directory: Path) -> None:
        """Replace this writer's previous output with the files below `staging_directory`."""
        checksum_by_name = {
            path.relative_to(staging_directory).as_posix(): digest(path)
            for path in sorted(staging_directory.rglob("*"))
            if path.is_file()
        }
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / LOCK):
            self.check_writable(checksum_by_name)
            ledger = Ledger.from_directory(self.path)
            self._back_up(self._list_unverified(ledger))
            # Manifests lie above their data. They are removed first and added last, so that an
            # interrupted commit never looks complete.
            previous = self._get_replaceable_checksums(ledger)
            for name in sorted(previous, key=_get_depth):
                (self.path / name).unlink(missing_ok=True)
            self._remove_empty_parents(previous)
            retained = {
                name: checksum
                for name, checksum in ledger.checksums.get(self.writer, {}).items()
                if name not in previous
            }
            updated = ledger.with_checksums(self.writer, retained | checksum_by_name)
            updated.write(self.path / LEDGER)
            for name in sorted(checksum_by_name, key=_get_depth, reverse=True):
                _move(staging_directory / name, self.path / name)

    def _get_replaceable_checksums(self, ledger: Ledger) -> dict[str, str]:
        return {
            name: checksum
            for name, checksum in ledger.checksums.get(self.writer, {}).items()
            if not _is_within(name, self.retained)
        }

    def _list_unverified(self, ledger: Ledger) -> list[str]:
        return [*list_legacy_files(self.path, self.writer, ledger), *self.unverified]

    def _find_conflict(self, name: str) -> str | None:
        """Return `name` if it exists, or a parent of it that is not a directory."""
        if os.path.lexists(self.path / name):
            return name
        for parent in PurePosixPath(name).parents:
            if os.path.lexists(self.path / parent) and not (self.path / parent).is_dir():
                return str(parent)
        return None

    def _back_up(self, names: Collection[str]) -> None:
        """Move `names` outside the output, which must not keep their paths or thumbnails."""
        if not names:
            return
        resolved = self.path.resolve()
        backup_directory = tempfile.mkdtemp(prefix=f"{resolved.name}.backup-", dir=resolved.parent)
        for name in names:
            _move(self.path / name, Path(backup_directory, name))
        self._remove_empty_parents(names)
        say(
            f"The previous output in {self.path} has no checksums that would show your edits, so "
            f"it was moved to {backup_directory}."
        )

    def _remove_empty_parents(self, names: Iterable[str]) -> None:
        parents = {str(parent) for name in names for parent in PurePosixPath(name).parents[:-1]}
        for parent in sorted(parents, key=_get_depth, reverse=True):
            with suppress(OSError):  # it still holds a file of the user's
                (self.path / parent).rmdir()


def _is_within(name: str, roots: Collection[str]) -> bool:
    return any(name == root or name.startswith(f"{root}/") for root in roots)


def _get_depth(name: str) -> int:
    return name.count("/")


def _move(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, destination)
