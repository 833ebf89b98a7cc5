"""What `tgo observe` does with one or several models and a user's images."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from tgo.adapters.adapter import adapt
from tgo.adapters.named import Named, Request, open_model
from tgo.adapters.weight_hash import hash_weights
from tgo.api.command import measure_store
from tgo.api.needs import needed_for
from tgo.api.output import ResultsWriter
from tgo.api.photos import Photos, read_photos
from tgo.api.sampling import draw_set, draw_training_set, list_sets
from tgo.dynamics.checkpoint import Draw
from tgo.dynamics.params import DynamicsParams
from tgo.dynamics.series import as_tensor, draw_rows, measure_series
from tgo.errors import TgoError
from tgo.extract.extractor import Extractor
from tgo.extract.image_sets import ImageSet, extract_series
from tgo.formats import features
from tgo.formats.dynamics import FOLDER as DYNAMICS
from tgo.formats.manifest import HELD_OUT, TRAIN, Hashes
from tgo.formats.paths import redact_paths
from tgo.formats.results import PROBE
from tgo.formats.staging import create_staging_directory
from tgo.measure.params import MeasureParams
from tgo.models.cpu import freed_memory_kept
from tgo.models.device import pick_device
from tgo.prepare.params import DataParams
from tgo.publish.params import PublishParams


def observe_models(
    requests: Sequence[Request],
    data: DataParams,
    sets: Mapping[str, str],
    layers: Sequence[str] | None,
    device: str,
    out: Path,
    params: MeasureParams,
    dynamics: DynamicsParams | None,
    publish: PublishParams,
    train_too: bool = True,
) -> dict[Path, float]:
    """Returns each model's folder of results, with its seconds of extraction per image."""
    folders = (
        [out / re.sub(r"[^\w.-]+", "_", redact_paths(r.name)).strip("._") for r in requests]
        if requests[1:]
        else [out]
    )
    if len(set(folders)) < len(folders):
        raise TgoError("A model is named twice.")
    writers = {directory: ResultsWriter(directory, publish) for directory in folders}
    listings = list_sets(data, sets)
    where, models = pick_device(device), [open_model(request) for request in requests]
    has_checkpoints = any(named.series.paths for named in models)
    draws = {
        name: draw_set(name, listed, data, has_checkpoints) for name, listed in listings.items()
    }
    judges_labels = params.protocol == "default" and PROBE in (params.metrics or [PROBE])
    if TRAIN not in draws and (
        train := draw_training_set(draws, data, train_too and judges_labels)
    ):
        draws[TRAIN] = train
        params = params.model_copy(update={"probe_fit": "train", "train_too": True})
    costs: dict[Path, float] = {}
    with create_staging_directory(out) as shared:
        photos = read_photos(draws, [named.preprocessing for named in models], shared)
        for folder, images in zip(folders, photos.sets, strict=True):
            named, work = models.pop(0), shared / str(len(costs))
            extractor = Extractor(adapt(named.model.to(where)), needed_for(params.metrics), layers)
            costs[folder] = _extract(named, extractor, images, photos, data, work)
            if dynamics:
                _dynamics(named, extractor, images[HELD_OUT], photos, dynamics, work)
            measure_store(work / features.FOLDER, params, work, device)
            writers[folder].commit(work)
    return costs


def _extract(
    named: Named,
    extractor: Extractor,
    sets: Mapping[str, ImageSet],
    photos: Photos,
    data: DataParams,
    work: Path,
) -> float:
    named.load(len(named.series.times) - 1)
    manifest = features.FeaturesManifest(
        places={},
        labellings=photos.labellings,
        sets=list(sets),
        checkpoints=named.series.times,
        time_label=named.series.label,
        data_hash=photos.data_hash,
        params={"data": data.model_dump(), "model": named.params},
        left_out=photos.left_out,
        copies=photos.copies,
        copy_labels=photos.copy_labels,
        sampling=photos.sampling,
        hashes=Hashes(weights=hash_weights(named.model), images=photos.image_hashes),
    )
    start = time.perf_counter()
    with freed_memory_kept():
        extract_series(extractor, sets, manifest, named.load, work, photos.thumbnails)
    passes = len(manifest.checkpoints) * sum(len(images.ids) for images in sets.values())
    return (time.perf_counter() - start) / passes


def _dynamics(
    named: Named,
    extractor: Extractor,
    images: ImageSet,
    photos: Photos,
    params: DynamicsParams,
    work: Path,
) -> None:
    """The classifier's outputs stand for the classes in sorted order, as in ImageFolder."""
    rows, classes = draw_rows(len(images.ids), params), next(iter(photos.labellings.values()))
    targets = torch.from_numpy(next(iter(images.labels.values()))[rows])
    unfit = (
        None if named.series.paths else "a pretrained model's classifier is not for these classes"
    )
    draw = Draw(
        as_tensor(images.inputs, rows),
        targets,
        len(classes),
        unfit if classes else "there are no labels",
    )
    adapter, times = extractor.adapter, named.series.times
    with freed_memory_kept():
        measure_series(
            adapter,
            extractor.taps,
            draw,
            params,
            times,
            named.load,
            work / DYNAMICS,
            photos.data_hash,
        )
