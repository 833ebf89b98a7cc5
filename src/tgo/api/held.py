"""Turns the arrays, labels and ids that a user passes into features that can be measured."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tgo.errors import TgoError, listing
from tgo.formats.features import POOLED, FeaturesManifest, HeldFeatures, Key
from tgo.formats.manifest import CLASS, HELD_OUT, UNLABELLED, by_own_names, in_no_order
from tgo.geometry.arrays import as_labels, as_text
from tgo.geometry.backend import to_numpy
from tgo.limits import check_layer
from tgo.sources.labels import encode


class Given(NamedTuple):
    """One set of images."""

    features: Any
    labels: Any = None
    ids: Any = None
    groups: Any = None


class Encoded(NamedTuple):
    classes: dict[str, list[str]]  # by labelling
    codes: dict[str, dict[str, np.ndarray]]  # by set and labelling


def held_features(sets: Mapping[str, Given], ordered: bool = True, **facts: Any) -> HeldFeatures:
    """`facts` are further fields of the manifest."""
    layers = {name: _by_layer(given.features) for name, given in sets.items()}
    widths = {name: {k: v.shape[1] for k, v in own.items()} for name, own in layers.items()}
    first = next(iter(widths.values()))
    for name, own in widths.items():
        if own != first:
            raise TgoError(
                f"The set {name} has the layers and widths {own}, but should have {first}."
            )
    counts = {name: len(next(iter(own.values()))) for name, own in layers.items()}
    encoded = encode_sets({name: given.labels for name, given in sets.items()}, counts)
    places = (by_own_names if ordered else in_no_order)(list(first))
    manifest = FeaturesManifest(places=places, labellings=encoded.classes, sets=list(sets), **facts)
    arrays = {
        manifest.path(name, Key(POOLED, layer)): values
        for name, own in layers.items()
        for layer, values in own.items()
    }
    columns: dict[str, np.ndarray] = {}
    for name, given in sets.items():
        ids, groups = as_ids(given.ids, counts[name]), as_groups(given.groups, counts[name])
        columns |= manifest.columns(name, ids, encoded.codes[name], groups)
    shapes = {path: tuple(values.shape) for path, values in arrays.items()}
    return HeldFeatures(manifest.replace(shapes=shapes), arrays, columns)


def with_main(main: Any, others: Mapping[str, Any] | None) -> dict[str, Any]:
    for name in others or {}:
        if name == HELD_OUT or not re.fullmatch(r"[^\W_][\w-]*", str(name)):
            raise TgoError(
                f"A set is named {name!r}. Use letters, digits, - and _; "
                f"{HELD_OUT} is the main one."
            )
    return {HELD_OUT: main, **(others or {})}


def encode_sets(labels: Mapping[str, Any], counts: Mapping[str, int]) -> Encoded:
    """Each set's labels are a sequence, a dict of them by labelling, or None."""
    given = {name: _by_labelling(own) for name, own in labels.items()}
    names = list(next(iter(given.values()))) or [CLASS]
    encoded = Encoded({}, {name: {} for name in given})
    for name, own in given.items():
        if unknown := [labelling for labelling in own if labelling not in names]:
            raise TgoError(
                f"The set {name} has the labelling {listing(unknown)}, not {listing(names)}."
            )
    for labelling in names:
        present = {name: own[labelling] for name, own in given.items() if labelling in own}
        classes, codes = encode(np.concatenate(list(present.values()) or [np.empty(0)]))
        ends = np.cumsum([len(own) for own in present.values()], dtype=int)
        by_set = dict(zip(present, np.split(codes, ends), strict=False))
        encoded.classes[labelling] = classes
        for name in given:
            encoded.codes[name][labelling] = by_set.get(name, np.full(counts[name], UNLABELLED))
    for name, by_labelling in encoded.codes.items():
        if len(sizes := {len(own) for own in by_labelling.values()}) > 1:
            raise TgoError(
                f"The labellings of the set {name} differ in length: {listing(sorted(sizes))}."
            )
    return encoded


def as_ids(ids: Any, count: int) -> np.ndarray | None:
    if ids is None:
        return None
    names = np.array(as_text(ids))
    if len(names) != count:
        raise TgoError(f"There are {len(names):,} ids for {count:,} images.")
    distinct, repeats = np.unique(names, return_counts=True)
    if len(distinct) < count:
        raise TgoError(
            f"Each image needs an id of its own, and {listing(distinct[repeats > 1], 3)} recur."
        )
    return names


def as_groups(groups: Any, sample_count: int) -> np.ndarray | None:
    """Return a group name per sample. A missing value becomes "", which means no group."""
    if groups is None:
        return None
    values = np.array(groups, object) if isinstance(groups, list | tuple) else to_numpy(groups)
    if values.shape not in ((sample_count,), (sample_count, 1)):
        raise TgoError(f"groups has shape {values.shape}, but there are {sample_count:,} samples.")
    names = [
        str(int(value)) if isinstance(value, float) and value.is_integer() else name
        for value, name in zip(values.ravel().tolist(), as_text(values.ravel()), strict=True)
    ]  # 7.0, from a column with gaps, is the group 7 of another set
    return np.where(pd.isna(values.ravel()), "", names)


def _by_labelling(labels: Any) -> dict[str, np.ndarray]:
    if labels is None:
        return {}
    several = isinstance(labels, Mapping) or len(getattr(labels, "columns", ())) > 1
    return (
        {str(k): as_labels(v) for k, v in labels.items()} if several else {CLASS: as_labels(labels)}
    )


def _by_layer(features: Any) -> dict[str, Any]:
    given = features if isinstance(features, Mapping) else {"final": features}
    layers = {str(k): v if hasattr(v, "shape") else np.asarray(v) for k, v in given.items()}
    if not layers:
        raise TgoError("There are no layers to measure.")
    for name, values in layers.items():
        check_layer(tuple(values.shape), name)
    return layers
