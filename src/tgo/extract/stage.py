"""Writes the features of every checkpoint to Zarr."""

from pathlib import Path

import numpy as np
from PIL import Image

from tgo.adapters.adapter import adapt
from tgo.compute import ComputeParams
from tgo.extract.extractor import Extractor
from tgo.extract.image_sets import ImageSet, extract_series
from tgo.extract.params import ExtractParams
from tgo.extract.thumbnails import SIDE, shown_ids, thumbnail, thumbnail_columns
from tgo.formats import checkpoints, images
from tgo.formats.features import FeaturesManifest
from tgo.formats.manifest import HELD_OUT, TRAIN, Sampling, Time
from tgo.models.cpu import freed_memory_kept
from tgo.models.device import pick_device
from tgo.models.inputs import prepared_inputs
from tgo.models.spec import build


def run(work: Path) -> None:
    params, data = ExtractParams.load(), images.Images.open(images.FOLDER)
    trained = checkpoints.Checkpoints.open(checkpoints.FOLDER)
    spec = trained.manifest.spec
    model = build(spec).to(pick_device(ComputeParams.load().device))

    rows = {
        HELD_OUT: data.sample,
        TRAIN: images.training_draw(data.distinct_train(), params.train_images),
    }
    sets = {
        name: ImageSet(
            prepared_inputs(data, indices, spec, work),
            data.ids[indices],
            data.labels_of(indices),
            data.select_groups(indices),
        )
        for name, indices in rows.items()
        if len(indices)
    }
    sampling = {HELD_OUT: data.manifest.sampling} if data.manifest.sampling else {}
    sampling[TRAIN] = Sampling(
        available_count=len(data.distinct_train()),
        drawn_count=len(rows[TRAIN]),
        limit=params.train_images,
    )
    manifest = FeaturesManifest(
        places={},
        labellings=data.manifest.labellings,
        sets=list(sets),
        checkpoints=[Time(epoch=c.epoch, step=c.step) for c in trained.manifest.checkpoints],
        log=trained.manifest.log,
        data_hash=data.manifest.data_hash,
        left_out=data.manifest.left_out,
        copies=data.manifest.duplicates,
        copy_labels=data.manifest.duplicate_labels,
        sampling=sampling,
        hashes=data.manifest.hashes.replace(weights=trained.manifest.checkpoints[-1].sha256[:32]),
        params=data.manifest.params | trained.manifest.params,
    )
    with freed_memory_kept():
        extract_series(
            Extractor(adapt(model), params),
            sets,
            manifest,
            lambda index: model.load_state_dict(trained.weights(index)),
            work,
            _extras(data, trained.manifest.mistakes),
        )


def _extras(data: images.Images, mistakes: list[int] | None) -> dict[str, np.ndarray]:
    rows = {id_: row for row, id_ in enumerate(data.ids.tolist())}
    shown, side = (
        shown_ids(data.ids[data.sample], data.manifest.duplicates),
        min(SIDE, data.manifest.side),
    )
    pictures = (
        thumbnail(Image.fromarray(data.pixels(np.array([rows[i]]))[0]), side) for i in shown
    )
    labels = dict(
        zip(data.ids[data.sample].tolist(), data.labels[data.sample].tolist(), strict=True)
    )
    columns = thumbnail_columns(shown, pictures, labels)
    if mistakes is not None:
        columns["mistaken"] = np.isin(np.arange(len(data.sample)), mistakes)
    return columns
