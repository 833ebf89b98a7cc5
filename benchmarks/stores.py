"""A Zarr store of synthetic features, as `extract` would write it."""

import numpy as np

from features import make_layers
from tgo.formats.features import FeaturesManifest
from tgo.formats.manifest import HELD_OUT, Time, by_own_names
from tgo.formats.store import StoreWriter, content_hash


def write_store(folder, checkpoints, images, depth, width, classes):
    writer, contents = StoreWriter(folder), []
    for index in range(checkpoints):
        layers, labels = make_layers(images, depth, width, classes, seed=index)
        order = labels.argsort()  # so that every checkpoint has the same labels
        arrays = {f"layers/{name}": points[order] for name, points in layers.items()}
        shapes = {path: values.shape for path, values in arrays.items()}
        if not index:
            writer.allocate(shapes, checkpoints)
        writer.write(index, arrays)
        contents.append(content_hash(arrays))
    manifest = FeaturesManifest(
        places=by_own_names(list(layers)),
        labellings={"class": list(map(str, range(classes)))},
        checkpoints=[Time(epoch=step, step=step) for step in range(checkpoints)],
        shapes=shapes,
        contents=contents,
    )
    ids = np.arange(images).astype(str)
    writer.write_columns(manifest.columns(HELD_OUT, ids, {"class": labels[order]}))
    writer.seal(manifest)
