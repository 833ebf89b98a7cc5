"""Features in a Zarr group.

Layers get an array each because their widths may differ. A chunk is one file and never spans
checkpoints, so processes that work on different checkpoints never write the same file.
"""

import hashlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from tgo.formats import dynamics
from tgo.formats.features import POOLED, Features, FeaturesManifest
from tgo.formats.storage import flush, reading

CHUNK_BYTES = 32 * 2**20


def content_hash(arrays: Mapping[str, np.ndarray]) -> str:
    content = hashlib.sha256()
    for values in arrays.values():
        content.update(np.ascontiguousarray(values).data)
    return content.hexdigest()


class StoreWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.group: Any = zarr.open_group(folder, mode="a")

    def allocate(self, shapes: Mapping[str, tuple[int, ...]], checkpoints: int) -> None:
        for path, (rows, *rest) in shapes.items():
            if path in self.group and self.group[path].shape[1:] == (rows, *rest):
                self.group[path].resize((checkpoints, rows, *rest))
                continue
            chunk_rows = max(1, min(rows, CHUNK_BYTES // (4 * math.prod(rest))))
            pooled = path.startswith((f"{POOLED}/", "train/"))
            self.group.create_array(
                path,
                shape=(checkpoints, rows, *rest),
                chunks=(1, chunk_rows, *rest),
                dtype="float32",
                fill_value=np.nan,  # so that a lost chunk cannot pass for zeros
                compressors=Crc32cCodec(),
                dimension_names=("checkpoint", "image", "dimension") if pooled else None,
                overwrite=True,
            )

    def write(self, index: int, arrays: Mapping[str, np.ndarray]) -> None:
        for path, values in arrays.items():
            self.group[path].with_config({"write_empty_chunks": True})[index] = values
            for chunk in (self.folder / path / "c" / str(index)).rglob("*"):
                if chunk.is_file():
                    flush(chunk)

    def write_columns(self, columns: Mapping[str, np.ndarray]) -> None:
        for name, values in columns.items():
            array = self.group.create_array(
                name,
                shape=values.shape,
                chunks=values.shape,
                dtype=str if values.dtype.kind == "U" else values.dtype,
                compressors=Crc32cCodec(),
                overwrite=True,
                config={"write_empty_chunks": True},
            )
            array[...] = values

    def seal(self, manifest: FeaturesManifest) -> None:
        """Comes last: it marks the group as whole."""
        self.group.attrs.put(manifest.stamped())


class Store(Features):
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        with reading(folder / "zarr.json"):
            self.group: Any = zarr.open_group(self.folder, mode="r")
            self.manifest = FeaturesManifest.parse(dict(self.group.attrs), folder)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Store, (self.folder,)  # a worker opens it for itself

    def dynamics_folder(self) -> Path | None:
        folder = dynamics.beside(self.folder)
        return folder if folder.exists() else None

    def column(self, name: str) -> np.ndarray | None:
        if not (self.folder / name).exists() and "labels" not in name:
            return None
        array = self._open(name)
        with reading(self._chunk(name, [0] * array.ndim)):
            values = np.asarray(array[...])
        return np.array(values.tolist(), str) if values.dtype.kind == "T" else values

    def read(self, path: str, index: int) -> np.ndarray:
        array = self._open(path)
        blocks = []
        for block in range(array.cdata_shape[1]):
            with reading(self._chunk(path, [index, block] + [0] * (array.ndim - 2))):
                blocks.append(np.asarray(array.blocks[index, block])[0])
                if not np.isfinite(blocks[-1]).all():
                    raise ValueError("it holds values that are not finite")
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def _open(self, path: str) -> Any:
        with reading(self.folder / path / "zarr.json"):
            return self.group[path]

    def _chunk(self, path: str, position: list[int]) -> Path:
        file = self.folder.joinpath(path, "c", *map(str, position))
        with reading(file):
            file.stat()  # Zarr would fill in for a missing file without a word
        return file
