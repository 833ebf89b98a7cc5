"""Prepared images: RGB pixels for training, and the original files of those that are measured."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import computed_field

from tgo.formats.manifest import CLASS, Hashes, LeftOut, Manifest, Params, Sampling
from tgo.formats.storage import Excerpt, digest, reading, require_space

FOLDER = Path("data/prepared")
MANIFEST, INDEX, PIXELS, ORIGINALS = "images.json", "index.npz", "pixels.npy", "originals.bin"
TRAINING_ORIGINALS = 10_000  # the training images whose files are kept, for those that are measured
HEADER_BYTES = 128  # of a .npy file, whatever its shape


def _from_v1(stored: dict[str, Any]) -> dict[str, Any]:
    """Its index has no originals, so the stored squares stand in for them."""
    return stored | {"labellings": {CLASS: stored["classes"]}}


class ImagesManifest(Manifest):
    kind = "images"
    migrations = (_from_v1,)

    labellings: dict[str, list[str]]  # each one's classes; training uses the first
    side: int  # the shorter one, as stored
    source_side: int  # the shorter side that nine in ten of the files do not exceed
    white: int = 255  # in files of more than eight bits
    duplicates: dict[str, str]  # each copy's id, and that of the image that it copies
    duplicate_labels: dict[str, dict[str, str]] = {}  # of both, by labelling and id
    sampling: Sampling | None = None  # of the held-out images
    hashes: Hashes = Hashes()
    left_out: list[LeftOut] = []
    params: Params
    data_hash: str = ""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def classes(self) -> list[str]:
        return next(iter(self.labellings.values()))


@dataclass(frozen=True)
class Images:
    folder: Path
    manifest: ImagesManifest
    ids: np.ndarray
    labels: np.ndarray  # positions in `classes`
    targets: np.ndarray  # what training is told: the labels, after any label noise
    train: np.ndarray  # rows of the training split
    sample: np.ndarray  # held-out rows whose geometry is measured
    shapes: np.ndarray  # each image's height and width, and where its pixels start
    originals: np.ndarray  # row i's file is the bytes from [i] up to [i + 1]
    other_labels: np.ndarray | None = None  # further labellings × rows
    groups: np.ndarray | None = None  # each image's group name, or "" for none

    @classmethod
    def open(cls, folder: Path) -> Self:
        manifest = ImagesManifest.read(folder / MANIFEST)
        with reading(folder / INDEX), np.load(folder / INDEX) as index:
            count, side = len(index["ids"]), manifest.side
            as_in_v1 = {"shapes": _placed([(side, side)] * count), "originals": np.zeros(count + 1)}
            return cls(folder, manifest, **as_in_v1 | dict(index))

    @property
    def are_square(self) -> bool:
        return bool((self.shapes[:, :2] == self.manifest.side).all())

    def pixels(self, rows: np.ndarray) -> list[np.ndarray]:
        """As uint8, each height × width × 3."""
        path = self.folder / PIXELS
        with reading(path), path.open("rb", buffering=0) as file:
            found = []
            for height, width, start in self.shapes[rows].tolist():
                file.seek(HEADER_BYTES + start)
                content = file.read(height * width * 3)
                found.append(np.frombuffer(content, np.uint8).reshape(height, width, 3))
            return found

    def picture(self, row: int) -> Excerpt | np.ndarray:
        """The image as near to its source as it is kept: its file, or else its pixels."""
        start, end = self.originals[row : row + 2].tolist()
        if end > start:
            return Excerpt(self.folder / ORIGINALS, start, end, f"{ORIGINALS}: {self.ids[row]}")
        return self.pixels(np.array([row]))[0]

    def labels_of(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """By labelling."""
        columns = [self.labels, *([] if self.other_labels is None else self.other_labels)]
        return {
            name: own[rows] for name, own in zip(self.manifest.labellings, columns, strict=True)
        }

    def select_groups(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.groups is None else self.groups[rows]

    def distinct_train(self) -> np.ndarray:
        return self.train[~np.isin(self.ids[self.train], list(self.manifest.duplicates))]

    def write_index(self) -> None:
        """The manifest comes last: it marks the folder as whole."""
        arrays = {name: v for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        np.savez_compressed(self.folder / INDEX, allow_pickle=False, **arrays)
        hashes = [digest(self.folder / name)[:16] for name in (PIXELS, INDEX)]
        self.manifest.replace(data_hash="".join(hashes)).write(self.folder / MANIFEST)


def training_draw(train: np.ndarray, count: int) -> np.ndarray:
    """The training rows to extract. A smaller draw is always part of a larger one."""
    return np.sort(np.random.default_rng(0).permutation(train)[:count])


def write_pixels(folder: Path, images: Iterable[np.ndarray]) -> np.ndarray:
    """Images × height × width × 3 if all have one shape, and else end to end. Returns `shapes`."""
    sizes = []
    with (folder / PIXELS).open("wb") as file:
        file.seek(HEADER_BYTES)
        for image in images:
            file.write(image.tobytes())
            sizes.append(image.shape[:2])
        alike = len(set(sizes)) == 1
        shape = (len(sizes), *sizes[0], 3) if alike else (file.tell() - HEADER_BYTES,)
        file.seek(0)
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    return _placed(sizes)


def write_originals(folder: Path, files: Mapping[int, Any], count: int) -> np.ndarray:
    """Copies the files, given by row, end to end. Returns where each row's bytes start."""
    sizes = np.zeros(count + 1, np.int64)
    paths = [file for file in files.values() if isinstance(file, Path)]
    require_space(folder, sum(path.stat().st_size for path in paths), "The images' files")
    with (folder / ORIGINALS).open("wb") as joined:
        for row in sorted(files):
            if isinstance(files[row], Path | Excerpt):
                sizes[row + 1] = joined.write(files[row].read_bytes())
    return np.cumsum(sizes)


def _placed(sizes: list[tuple[int, ...]]) -> np.ndarray:
    lengths = 3 * np.prod(sizes, axis=1)
    return np.column_stack([sizes, np.cumsum(lengths) - lengths])
