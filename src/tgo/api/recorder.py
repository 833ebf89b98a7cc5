"""Observes any torch model, once or through a user's own training loop."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import JsonValue

from tgo.adapters import loaders
from tgo.adapters.adapter import adapt
from tgo.adapters.batches import Unpack
from tgo.adapters.taps import Axes
from tgo.adapters.weight_hash import hash_weights
from tgo.api.held import encode_sets, with_main
from tgo.api.loader_dynamics import LoaderDynamics
from tgo.api.loader_groups import resolve_groups
from tgo.api.loader_pass import Extracted, LoaderPass, class_names
from tgo.api.logs import log_rows
from tgo.api.needs import needed_for
from tgo.api.observation import Observation, load
from tgo.api.observe import measure_params, split_metrics
from tgo.api.output import DYNAMICS, RESULT_FILES, STORE, ResultsWriter
from tgo.api.recording import Recording
from tgo.compute import ComputeParams, granted_cores
from tgo.errors import TgoError
from tgo.extract.extractor import Extractor
from tgo.fingerprints import hash_functions
from tgo.formats import results
from tgo.formats.features import FeaturesManifest
from tgo.formats.manifest import HELD_OUT, Hashes, Time
from tgo.formats.paths import shorten_paths
from tgo.formats.staging import create_staging_directory
from tgo.measure.device import has_large_layer
from tgo.measure.plan import Plan
from tgo.measure.rows import keyed, remove_sample_intervals
from tgo.measure.run import measure_part, measure_to_folder, part_folder, read_part
from tgo.models.device import device_of
from tgo.publish.params import PublishParams

MEASURED = ".tgo-measured"  # the checkpoints' rows, until `finish` joins them


class Recorder:
    """Stores and measures a model's features each time `record` is called.

    model: any `torch.nn.Module`, also compiled or wrapped for several GPUs.
    loader: yields (images, labels) or dicts of them, without augmentation. Use held-out images.
        The labels may be a dict by labelling, or be left out.
    layers: names from `model.named_modules()`, shallowest first. Models of timm, torchvision and
        transformers need none.
    out: a folder for the features, results and report. Without it, nothing is kept on disk.
    resume: go on with what is in `out`, if anything.
    sets: further loaders to measure, by name. Their probes are fitted on the one named "train",
        or else on the main loader.
    groups: each image's patient, clip or other source. Images of one group are held out together.
        A sequence in the order of the loader's dataset, or a function of the image's id. With
        `sets`, a function, or a dict by set, in which the main loader is "held_out".
    classes: names for labels 0, 1, …; by default the data set's `classes`.
    batch: a function from one of the loader's batches to (images, labels) or (images, labels, ids).
    pooling: "auto" takes the class token where there is one, and otherwise the mean. Or "cls" for
        the first token, or "mean".
    axes: where tgo cannot find them out, a letter per axis, as in "NHWC", or a dict by layer.
    tokens: whether to reduce statistics over all tokens as well.
    attention: whether to reduce attention maps, and keep the stream between attention and MLP.
    dynamics: whether to measure gradients and curvature too, or a dict of their parameters.
    metrics: names to compute. By default all that need no backward pass.
    from_scratch: whether training starts from random weights. Only such a run can count against
        the paper's claims.
    log: a DVCLive `Live` or a TensorBoard `SummaryWriter` that gets the main metrics.
    options: `protocol`, `uncertainty`, `seed` and `probe`, as for `tgo.observe`.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        loader: Iterable[Any],
        layers: Sequence[str] | None = None,
        *,
        out: str | PathLike[str] | None = None,
        resume: bool = False,
        sets: Mapping[str, Iterable[Any]] | None = None,
        groups: Any = None,
        classes: Sequence[str] | None = None,
        batch: Unpack | None = None,
        pooling: str = "auto",
        axes: Axes = None,
        tokens: bool = True,
        attention: bool = True,
        dynamics: bool | Mapping[str, Any] = False,
        metrics: Sequence[str] | None = None,
        from_scratch: bool = False,
        log: Any = None,
        **options: Any,
    ) -> None:
        metrics, backward = split_metrics(metrics, dynamics)
        self.params, self.log = measure_params(sets or (), metrics=metrics, **options), log
        # What is stored may be measured again later, by other metrics.
        extract = needed_for(None if out else metrics, pooling, tokens, attention)
        layer_names = [layers] if isinstance(layers, str) else layers
        self.extractor = Extractor(adapt(model), extract, layer_names, axes)
        self.sets = {name: LoaderPass(own, batch) for name, own in with_main(loader, sets).items()}
        self.groups_fns = resolve_groups(groups, self.sets)
        self.classes = loaders.classes_of(loader) if classes is None else classes

        self.about: dict[str, JsonValue] = {
            "name": type(self.extractor.adapter.model).__name__,
            "from_scratch": from_scratch,
        }

        self.out = None if out is None else Path(out)
        self._scratch = tempfile.TemporaryDirectory(prefix="tgo-")
        self.folder = self.out or Path(self._scratch.name)
        names = (STORE, DYNAMICS, *RESULT_FILES, "figures")
        taken = [name for name in names if (self.folder / name).exists()]
        if taken and not (resume and taken[0] == STORE):
            advice = ", or go on with it by resume=True" if taken[0] == STORE else ""
            raise TgoError(f"{self.out} already has {taken[0]}. Choose a new folder{advice}.")
        self.recording = Recording(self.folder / STORE)
        if self.out and self.recording.manifest:  # report a conflict before training resumes
            ResultsWriter(self.out, PublishParams(), keep_features=True)
        self.dynamics = backward and LoaderDynamics(
            backward, self.folder / DYNAMICS, self.params.uncertainty
        )

    @property
    def epochs(self) -> list[float | None]:
        """Those that have been recorded, before a crash too."""
        manifest = self.recording.manifest
        return [time.epoch for time in manifest.checkpoints] if manifest else []

    def record(self, epoch: float | None = None) -> pd.DataFrame:
        """Returns this checkpoint's rows of the table. Epochs default to 0, 1, …

        The model's mode and every random state are left as they were.
        """
        time = Time(epoch=len(self.epochs) if epoch is None else float(epoch), step=0)
        self.recording.check_time(time)
        keep = {HELD_OUT: self.dynamics.params.images} if self.dynamics else {}
        found = {
            name: own.run(self.extractor, keep.get(name, 0)) for name, own in self.sets.items()
        }
        index = self.recording.add(*self._as_stored(found, time))
        plan = self._make_plan()
        work_directory = self._work(plan)
        measure_part(plan, work_directory, index, granted_cores())
        part = read_part(part_folder(plan, work_directory, index))
        if self.dynamics:
            more = self.dynamics.record(
                self.extractor, found[HELD_OUT], self.classes, plan.features.manifest, index
            )
            more = remove_sample_intervals(more, plan.group_ids[HELD_OUT])
            part = results.Part.join(
                [keyed(more, plan.manifest, HELD_OUT, next(iter(plan.manifest.labellings))), part]
            )
        measured = results.Results.of(plan.manifest, part)
        if self.log is not None:
            log_rows(self.log, measured)
        return measured.geometry

    def finish(self) -> Observation:
        """Compares the checkpoints recorded so far and, with `out`, writes the report."""
        if not self.epochs:
            raise TgoError("Nothing has been recorded. Call `record` first.")
        plan = self._make_plan()
        with create_staging_directory(self.folder) as work:
            measure_to_folder(plan, ComputeParams(), self._work(plan), work / results.FOLDER)
            if self.out:
                ResultsWriter(self.out, PublishParams(), keep_features=True).commit(work)
            shutil.rmtree(self.folder / MEASURED)
            if self.out:
                return load(self.out)
            measured = results.Results.read(work / results.FOLDER)
            return Observation(replace(measured, arrays=dict(measured.arrays)))

    def _make_plan(self) -> Plan:
        """Large layers are measured on the model's GPU, and small ones on the CPU."""
        store, device = self.recording.store(), device_of(self.extractor.adapter.model)
        keys = product(store.manifest.sets, store.manifest.layers)
        is_large = has_large_layer(store.manifest.pooled_shape(*key) for key in keys)
        return Plan(
            store, self.params, str(device) if device.type == "cuda" and is_large else "cpu"
        )

    def _as_stored(
        self, found: Mapping[str, Extracted], time: Time
    ) -> tuple[FeaturesManifest, dict[str, np.ndarray], dict[str, np.ndarray]]:
        counts = {name: len(next(iter(own.arrays.values()))) for name, own in found.items()}
        classes, codes = encode_sets({name: own.labels for name, own in found.items()}, counts)
        first = next(iter(classes))
        manifest = FeaturesManifest(
            places=self.extractor.places(),
            labellings=classes | {first: class_names(classes[first], self.classes)},
            sets=list(found),
            checkpoints=[time],
            data_hash="".join(own.data_hash for own in found.values()),
            hashes=Hashes(weights=hash_weights(self.extractor.adapter.model)),
            params={
                "model": self.about,
                "extract": self.extractor.params.model_dump(),
            },
        )
        arrays: dict[str, np.ndarray] = {}
        columns: dict[str, np.ndarray] = {}
        ids_by_set = {name: extracted.ids for name, extracted in found.items()}
        if self.out:
            ids_by_set = _shorten_ids(ids_by_set)
        for name, own in found.items():
            arrays |= {manifest.path(name, key): values for key, values in own.arrays.items()}
            group_names = self.groups_fns[name](np.asarray(own.ids))
            columns |= manifest.columns(name, ids_by_set[name], codes[name], group_names)
        shapes = {path: values.shape for path, values in arrays.items()}
        return manifest.replace(shapes=shapes), arrays, columns

    def _work(self, plan: Plan) -> Path:
        """Rows that were measured in another way are never taken up again."""
        code = hash_functions(metric.function for metric in plan.metrics)
        how = plan.manifest.model_dump_json(include={"metrics", "params", "versions"})
        return self.folder / MEASURED / hashlib.sha256((how + code).encode()).hexdigest()[:16]


def _shorten_ids(ids_by_set: dict[str, np.ndarray | None]) -> dict[str, np.ndarray | None]:
    """Make the ids that are absolute paths relative."""
    text_ids = {
        name: ids.tolist()
        for name, ids in ids_by_set.items()
        if ids is not None and ids.dtype.kind == "U"
    }
    short_by_path = shorten_paths(id_ for ids in text_ids.values() for id_ in ids)
    return ids_by_set | {
        name: np.array([short_by_path.get(id_, id_) for id_ in ids])
        for name, ids in text_ids.items()
    }


def observe_model(
    model: torch.nn.Module,
    loader: Iterable[Any],
    layers: Sequence[str] | None = None,
    **options: Any,
) -> Observation:
    """Measures a model as it is now. It takes the arguments of `Recorder`."""
    recorder = Recorder(model, loader, layers, **options)
    recorder.record()
    return recorder.finish()
