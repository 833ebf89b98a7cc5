"""Extracts a series of checkpoints on sets of images, into a feature store."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from tgo.console import progress, say
from tgo.extract.extractor import EXAMPLES, Extractor
from tgo.formats.features import FOLDER, MODEL, POOLED, FeaturesManifest, Key, has_a_row_per_image
from tgo.formats.manifest import TRAIN
from tgo.formats.storage import require_space, writing
from tgo.formats.store import StoreWriter, content_hash
from tgo.limits import check_layer
from tgo.models import distributed
from tgo.models.background import run_in_background
from tgo.models.device import device_of
from tgo.models.inputs import Inputs


@dataclass(frozen=True)
class ImageSet:
    inputs: Inputs
    ids: np.ndarray
    labels: Mapping[str, np.ndarray]  # by labelling
    groups: np.ndarray | None = None


def extract_series(
    extractor: Extractor,
    sets: Mapping[str, ImageSet],
    manifest: FeaturesManifest,
    load: Callable[[int], object],
    work: Path,
    extras: Mapping[str, np.ndarray],
) -> None:
    """`manifest` lacks only what extraction finds, and `load(i)` puts in a checkpoint's weights."""
    count = len(manifest.checkpoints)
    shapes = _shapes(extractor, sets, manifest)
    receipts = [work / "extracted" / str(index) for index in range(count)]
    todo = [index for index, receipt in enumerate(receipts) if not receipt.exists()]
    if len(todo) < count:
        distributed.say_once(f"Resumed with {count - len(todo)} of {count} checkpoints extracted.")
    require_space(work, 4 * sum(map(math.prod, shapes.values())) * len(todo), "The features")
    if distributed.leads():
        StoreWriter(work / FOLDER).allocate(shapes, count)
    distributed.wait()

    # Each process takes whole checkpoints, so no two ever write the same file.
    writer = StoreWriter(work / FOLDER)

    def write_checkpoint(index: int, arrays: Mapping[str, np.ndarray]) -> None:
        writer.write(index, arrays)
        with writing(receipts[index]) as receipt:
            receipt.write_text(content_hash(arrays))
        say(f"Extracted checkpoint {index + 1}/{count}")

    with run_in_background(device_of(extractor.adapter.model)) as submit_write:
        for index in todo[distributed.rank() :: distributed.size()]:
            load(index)
            arrays: dict[str, np.ndarray] = {}
            for name, images in sets.items():
                found = extractor.within_memory(partial(_extract, extractor, images, name != TRAIN))
                arrays |= {manifest.path(name, key): values for key, values in found.items()}
            submit_write(partial(write_checkpoint, index, arrays))
    for images in sets.values():
        images.inputs.release_device_memory()
    distributed.wait()
    if not distributed.leads():
        return

    for name, images in sets.items():
        writer.write_columns(manifest.columns(name, images.ids, images.labels, images.groups))
    writer.write_columns(extras)
    contents = [receipt.read_text() for receipt in receipts]
    params = manifest.params | {"extract": extractor.params.model_dump()}
    places = extractor.places()
    writer.seal(manifest.replace(places=places, shapes=shapes, contents=contents, params=params))


def _extract(extractor: Extractor, images: ImageSet, statistics: bool) -> dict[Key, np.ndarray]:
    device = device_of(extractor.adapter.model)
    batches = progress(images.inputs.batches(device), "Extracting", images.inputs.count(device))
    return extractor.extract(batches, statistics, len(images.ids))


def _shapes(
    extractor: Extractor, sets: Mapping[str, ImageSet], manifest: FeaturesManifest
) -> dict[str, tuple[int, ...]]:
    """Of one checkpoint's arrays, from a pass over a few images."""
    shapes, device = {}, device_of(extractor.adapter.model)
    for name, images in sets.items():
        pixels = torch.from_numpy(images.inputs.pixels(np.arange(min(2, len(images.ids)))))
        few = images.inputs.preprocessing.normalise(pixels.to(device).permute(0, 3, 1, 2))
        for key, values in extractor.extract([few], name != TRAIN, len(few)).items():
            rows = len(images.ids) if has_a_row_per_image(key.kind) else len(values)
            shape = (
                min(EXAMPLES, len(images.ids)) if key.layer == MODEL else rows,
                *values.shape[1:],
            )
            if key.kind == POOLED:
                check_layer(shape, key.layer, is_gpu=device.type == "cuda")
            shapes[manifest.path(name, key)] = shape
    return shapes
