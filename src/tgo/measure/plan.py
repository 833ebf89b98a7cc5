"""What is to be measured, and on which images: fixed once, for every checkpoint."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from itertools import product

import faiss
import numpy as np

from tgo.errors import TgoError, listing
from tgo.formats import pairing
from tgo.formats.features import MIDSTREAM, Features, Key, has_a_row_per_image
from tgo.formats.manifest import TRAIN, UNLABELLED, LeftOut
from tgo.formats.metric_info import MetricInfo, Shape
from tgo.formats.results import ResultsManifest
from tgo.geometry.arrays import as_points
from tgo.geometry.backend import (
    Array,
    Device,
    to_device,
)
from tgo.geometry.cloud import Cloud
from tgo.geometry.options import PROTOCOLS, Options
from tgo.geometry.probe import TrainingSet
from tgo.geometry.registry import Metric, select
from tgo.geometry.sample import Sample
from tgo.geometry.space import Space
from tgo.geometry.step import Step
from tgo.limits import check_layer, is_within_cpu_limits
from tgo.measure.chosen import choose
from tgo.measure.device import run_on_device, select_device
from tgo.measure.params import MeasureParams

TO_LAST = "_to_last"
MIN_LABEL_AGREEMENT = 0.9  # among the ids that two sets share, for them to be the same images


@dataclass(frozen=True)
class Labelled:
    """One labelling of one set."""

    name: str
    classes: list[str]  # the sample's, then those that only the probe's training images have
    codes: np.ndarray  # each image's position among them, or UNLABELLED
    sample: Sample | None  # of the labelled images, if there are any
    fit_set: str | None = None  # where its probe is fitted, if not on folds of its own
    fit_codes: np.ndarray | None = None
    fit_group_ids: np.ndarray | None = None  # numbered as those of `sample`

    @property
    def rows(self) -> np.ndarray:
        return np.asarray(self.codes != UNLABELLED)


class Plan:
    def __init__(self, features: Features, params: MeasureParams, device: str = "cpu") -> None:
        """`device` is "auto", "cpu", "cuda", "cuda:N" or "mps"; see `select_device`."""
        self.features, self.params = features, params
        self.options = Options(params.uncertainty, params.probe, **PROTOCOLS[params.protocol])
        source = features.manifest
        self.layers = source.layers
        self.sets = [name for name in source.sets if name != TRAIN or params.train_too]
        shapes = {key: source.pooled_shape(*key) for key in product(source.sets, self.layers)}
        self.device = select_device(device, shapes.values())
        self.is_within_cpu_limits = all(map(is_within_cpu_limits, shapes.values()))
        for (_, layer), shape in shapes.items():
            check_layer(shape, layer, is_gpu=self.device is not None)
        if (params.probe_fit == "train" or params.train_too) and TRAIN not in source.sets:
            raise TgoError(
                "The measure section asks for training-split features, and there are none."
            )
        self.metrics = _usable(select(params.metrics), params, any(source.labellings.values()))
        self.images, copies = self.run_task(
            lambda plan: choose(features, plan.options.drops_copies, plan.device)
        )
        group_names = {name: self._read_group_names(name) for name in source.sets}
        self.group_ids = _encode_groups(group_names)
        self.labelled = {
            name: {labelling: self._label(name, labelling) for labelling in source.labellings}
            for name in self.sets
        }
        self.buckets = {
            name: pairing.buckets(self.images[name].ids if groups is None else groups)
            for name, groups in group_names.items()
            if name in self.sets
        }
        self.manifest = self._describe(copies)

    def run_task[T](self, task_fn: Callable[[Plan], T]) -> T:
        """Call `task_fn` with this plan or, if its GPU runs out of memory, a copy for the CPU."""

        def run_with_device(device: Device) -> T:
            plan = copy.copy(self)
            plan.device = device
            return task_fn(plan)

        return run_on_device(run_with_device, self.device, self.is_within_cpu_limits)

    def of_shape(self, shape: Shape) -> list[Metric]:
        return [metric for metric in self.metrics if metric.info.shape == shape]

    def size(self, set_: str) -> int:
        return len(self.images[set_].ids)

    def space(self, set_: str, layer: str, index: int) -> Space:
        return Space(self._points(set_, layer, index))

    def cloud(self, space: Space, labelled: Labelled, layer: str, index: int) -> Cloud:
        assert labelled.sample is not None
        train = None
        if labelled.fit_set and (codes := labelled.fit_codes) is not None:
            points = self._points(labelled.fit_set, layer, index)
            mask, group_ids = codes != UNLABELLED, labelled.fit_group_ids
            train = TrainingSet(points[mask], codes[mask], _select_rows(group_ids, mask))
        return Cloud(space.subset(labelled.rows), labelled.sample, self.options, train)

    def statistics(self, set_: str, layer: str, index: int) -> dict[str, np.ndarray]:
        kept, found = self.images[set_].kept, self.features.statistics(set_, layer, index)
        return {kind: v[kept] if has_a_row_per_image(kind) else v for kind, v in found.items()}

    def step(self, set_: str, layer: str, index: int, space: Space) -> Step:
        """The path goes back through blocks only: the embedding is pooled in another way."""
        path, places = [space.points], self.manifest.places
        earlier = self.layers[: self.layers.index(layer)] if self.manifest.ordered else []
        for name in earlier[:-3:-1] if places[layer].role in ("block", None) else []:
            if (
                places[name].role != places[layer].role
                or self.features.manifest.pooled_shape(set_, name)[1] != space.width
            ):
                break
            path.insert(0, self._points(set_, name, index))
        inside = self.features.optional(set_, Key(MIDSTREAM, layer), index)
        if inside is None:
            return Step(path, None)
        return Step(path, to_device(inside[self.images[set_].kept], self.device))

    def _points(self, set_: str, layer: str, index: int) -> Array:
        kept = self.images[set_].kept
        name = layer if set_ == self.sets[0] else f"{layer} of the set {set_}"
        points = as_points(self.features.pooled(set_, layer, index), name, len(kept), self.device)
        return points if kept.all() else points[kept]

    def _read_group_names(self, set_: str) -> np.ndarray | None:
        """Return the measured rows' group names. A row without one is a group of its own."""
        if (names := self.features.read_groups(set_)) is None:
            return None
        names, ids = names[self.images[set_].kept], self.images[set_].ids
        return np.where(names == "", f"\0{set_}/" + ids, names)

    def _labels(self, set_: str, labelling: str) -> np.ndarray:
        return self.features.labels(set_, labelling)[self.images[set_].kept]

    def _get_probe_groups(
        self, set_: str, fit_set: str, labelling: str
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Return the group ids of the tested set and of the probe's training set.

        A set that repeats the main set's ids with the same labels shows the same images again, as
        a corrupted version does. Each image then shares a group with its original.
        """
        declared = self.group_ids[set_], self.group_ids[fit_set]
        has_groups, fit_has_groups = (group_ids is not None for group_ids in declared)
        if has_groups != fit_has_groups and (has_groups or set_ == self.sets[0]):
            grouped, ungrouped = (set_, fit_set) if has_groups else (fit_set, set_)
            raise TgoError(
                f"The set {grouped} has groups and the set {ungrouped} has none, so a probe might "
                "be fitted on the groups that it is tested on. Give groups for both or neither."
            )
        if fit_set in (set_, TRAIN) or has_groups:
            return declared
        ids, fit_ids = self.images[set_].ids, self.images[fit_set].ids
        _, rows, fit_rows = np.intersect1d(ids, fit_ids, return_indices=True)
        labels, fit_labels = (self._labels(name, labelling) for name in (set_, fit_set))
        if not len(rows) or np.mean(labels[rows] == fit_labels[fit_rows]) < MIN_LABEL_AGREEMENT:
            return declared
        fit_group_ids = np.arange(len(fit_ids)) if declared[1] is None else declared[1]
        group_ids = fit_group_ids.max() + 1 + np.arange(len(ids))
        group_ids[rows] = fit_group_ids[fit_rows]
        return group_ids, fit_group_ids

    def _label(self, set_: str, labelling: str) -> Labelled:
        labels, names = self._labels(set_, labelling), self.features.manifest.labellings[labelling]
        if (labels == UNLABELLED).all():
            return Labelled(labelling, [], labels, None)
        fit_set = TRAIN if self.params.probe_fit == "train" else self.sets[0]
        group_ids, fit_group_ids = self._get_probe_groups(set_, fit_set, labelling)
        group_ids = _select_rows(group_ids, labels != UNLABELLED)
        sample = Sample(labels[labels != UNLABELLED], self.params.seed, names, group_ids)
        order = np.append(sample.values, np.setdiff1d(np.arange(len(names)), sample.values))
        positions = np.append(np.argsort(order), UNLABELLED)
        if fit_set == set_:
            return Labelled(labelling, sample.names, positions[labels], sample)
        fit_labels = self._labels(fit_set, labelling)
        if len(unseen := np.setdiff1d(sample.values, fit_labels)):
            missing = listing(names[label] for label in unseen)
            raise TgoError(
                f"The probe is fitted on the set {fit_set}, which has no image of class {missing}."
            )
        classes = [names[label] for label in order]
        return Labelled(
            labelling,
            classes,
            positions[labels],
            sample,
            fit_set,
            positions[fit_labels],
            fit_group_ids,
        )

    def _describe(self, copies: list[LeftOut]) -> ResultsManifest:
        """What was measured and how, so that readers need no metric code."""
        source, first = self.features.manifest, self.labelled[self.sets[0]]
        unlabelled = [
            LeftOut.of(f"images without a {own.name} label, of the metrics that need one", ids)
            for own in first.values()
            if own.sample and (ids := self.images[self.sets[0]].ids[~own.rows].tolist())
        ]
        facts = {
            "sets": self.sets,
            "labellings": {n: own.sample.names if own.sample else [] for n, own in first.items()},
            "params": source.params | {"measure": self.params.model_dump()},
            "left_out": source.left_out + copies + unlabelled,
            "copies": None,  # the table of images has them
        }
        metrics = _infos(self.metrics)
        return ResultsManifest(**source.subject() | facts, metrics=metrics, versions=_versions())


def _encode_groups(names_by_set: Mapping[str, np.ndarray | None]) -> dict[str, np.ndarray | None]:
    """Number the groups, alike in all sets."""
    provided = [names for names in names_by_set.values() if names is not None]
    distinct = np.unique(np.concatenate(provided)) if provided else np.empty(0)
    return {
        set_: None if names is None else np.searchsorted(distinct, names)
        for set_, names in names_by_set.items()
    }


def _select_rows(values: np.ndarray | None, row_mask: np.ndarray) -> np.ndarray | None:
    return None if values is None else values[row_mask]


def _usable(metrics: list[Metric], params: MeasureParams, has_labels: bool) -> list[Metric]:
    needy = [metric.name for metric in metrics if metric.uses_labels and not has_labels]
    if needy and params.metrics:
        raise TgoError(f"There are no labels, which {listing(needy)} would need.")
    return [metric for metric in metrics if metric.name not in needy]


def _infos(metrics: Sequence[Metric]) -> dict[str, MetricInfo]:
    described = {}
    for metric in metrics:
        info = described[metric.name] = metric.info
        if info.shape == "pair":
            described[metric.name + TO_LAST] = info.replace(
                label=f"{info.label} with the last checkpoint",
                about=f"{info.about} Here, of a layer with itself at the last checkpoint.",
                shape="layer",
                matrix=None,
            )
    return described


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("tgo", "numpy", "scipy", "torch", "timm", "zarr")}
    return libraries | {"faiss": faiss.__version__}
