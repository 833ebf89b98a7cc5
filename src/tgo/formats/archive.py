"""An .npz file that is read an array at a time, and is never left open."""

import io
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tgo.formats.storage import reading, writing


def write_archive(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    with writing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, values in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)


class Archive(Mapping[str, np.ndarray]):
    """Windows can neither rename nor delete an open file, which `np.load` would leave."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        with reading(path):
            self._zip = zipfile.ZipFile(_Reopening(self.path))
        self._names = dict.fromkeys(name.removesuffix(".npy") for name in self._zip.namelist())

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        with reading(self.path):  # the CRC fails if the file was replaced meanwhile
            return np.lib.format.read_array(io.BytesIO(self._zip.read(f"{name}.npy")))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class _Reopening(io.RawIOBase):
    def __init__(self, path: Path) -> None:
        self.path, self.position, self.size = path, 0, path.stat().st_size

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self.position, self.size)[whence]) < 0:
            raise OSError("before the start of the file")  # zipfile counts on this
        self.position = position
        return self.position

    def readinto(self, buffer: Any) -> int:
        with self.path.open("rb") as file:
            file.seek(self.position)
            count = file.readinto(buffer)
        self.position += count
        return count
