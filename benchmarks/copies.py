"""Finds planted copies, and times the search: python benchmarks/copies.py CLASS_FOLDERS"""

import io
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stderr
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from tgo.prepare import stage
from tgo.prepare.params import DataParams
from tgo.sources.copies import Glance, find_originals, glance

PLANTED = 300


def plant(folder, rng):
    """Returns each copy's id with that of its original."""
    files, planted = sorted(folder.glob("*/*.*")), {}
    for file in rng.choice(files, PLANTED, replace=False):
        image, scale = Image.open(file).convert("RGB"), rng.uniform(0.4, 1.5)
        copy = file.with_name(f"{file.stem}-copy.{rng.choice(['jpg', 'webp', 'png'])}")
        image = image.resize([round(scale * side) for side in image.size], rng.choice([1, 2, 3]))
        image.save(copy, quality=int(rng.integers(30, 95)))
        planted[copy.relative_to(folder).as_posix()] = file.relative_to(folder).as_posix()
    return planted, len(files)


def accuracy_and_cost(source, work):
    planted, others = plant(shutil.copytree(source, work / "images"), np.random.default_rng(0))
    params = DataParams(source=str(work / "images"))

    def prepare():
        with tempfile.TemporaryDirectory(dir=work) as out, redirect_stderr(io.StringIO()):
            start = time.perf_counter()
            images = stage.prepare(params.listing(), params, Path(out) / "out")
            return time.perf_counter() - start, images.manifest.duplicates

    def prepare_without():
        with (
            patch.object(stage, "glance", lambda *_: Glance(b"", None)),
            patch.object(stage, "find_originals", lambda glances: np.arange(len(glances))),
        ):
            return prepare()

    first = prepare()[1]
    found = sum(first.get(a, a) == first.get(b, b) for a, b in planted.items())
    flagged = {frozenset((planted.get(a, a), planted.get(b, b))) for a, b in first.items()}
    # In turns, because the state of the disk's cache drifts.
    seconds, without = np.min([(prepare()[0], prepare_without()[0]) for _ in range(5)], axis=0)
    print(f"Found {found} of {PLANTED} copies.")
    print(f"Flagged among the {others} others: {[sorted(p) for p in flagged if len(p) > 1]}")
    print(
        f"prepare takes {seconds:.2f} s, and {without:.2f} s without: {seconds / without - 1:+.0%}"
    )


def growth(source):
    """On random crops of the photos, which crowd together more than different photos would."""
    photos = [Image.open(f).convert("RGB").resize((64, 64)) for f in sorted(source.glob("*/*.*"))]
    corners = np.random.default_rng(0).integers(0, 20, (200_000, 4)) + np.array([0, 0, 44, 44])
    glances = [glance(photos[n % len(photos)].crop(tuple(box))) for n, box in enumerate(corners)]
    for count in (12_500, 50_000, 200_000):
        start = time.perf_counter()
        find_originals(glances[:count])
        print(f"{count:,} images: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        accuracy_and_cost(Path(sys.argv[1]), Path(scratch))
    growth(Path(sys.argv[1]))
