"""Which images of each set are measured: all but the copies."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tgo.duplicates import keep_group_members, name_labels
from tgo.errors import TgoError
from tgo.formats.features import Features
from tgo.formats.manifest import TRAIN, UNLABELLED, LeftOut
from tgo.geometry.arrays import as_points
from tgo.geometry.backend import (
    Array,
    Device,
    get_namespace,
)
from tgo.measure.conflicts import Conflict, Duplicate, find_conflicts
from tgo.measure.copies import find_originals

Name = tuple[str, str]  # a set, and an id within it


@dataclass(frozen=True)
class Chosen:
    kept: np.ndarray  # a mask of the stored rows
    ids: np.ndarray  # of those that are kept
    copies: dict[str, str] = field(default_factory=dict)  # each copy's id, with its original's
    # Both by labelling. The conflicts are those of all sets.
    copy_labels: dict[str, list[str | None]] = field(default_factory=dict)
    conflicts: dict[str, list[Conflict]] = field(default_factory=dict)

    def labels_of_copies(self, labelling: str) -> list[str | None]:
        return self.copy_labels.get(labelling) or [None] * len(self.copies)

    def order(self) -> np.ndarray:
        """Puts the kept rows and then the copies back in the stored order."""
        places = np.append(np.flatnonzero(self.kept), np.flatnonzero(~self.kept))
        return np.append(
            np.argsort(places), np.arange(len(places), len(self.ids) + len(self.copies))
        )


@dataclass(frozen=True)
class Copies:
    """The copies in all sets. A full id is an image's name outside its own set."""

    original_by_copy: dict[str, str]  # by full id
    name_by_full_id: dict[str, Name]
    labels: Mapping[str, Mapping[str, str]]  # by labelling and full id

    def list_conflicts(self, labelling: str) -> list[Conflict]:
        def describe(full_id: str) -> Duplicate:
            label = self.labels.get(labelling, {}).get(full_id)
            return Duplicate(*self.name_by_full_id[full_id], full_id, label)

        copies_by_original: dict[Duplicate, list[Duplicate]] = {}
        for copy, original in self.original_by_copy.items():
            copies_by_original.setdefault(describe(original), []).append(describe(copy))
        return find_conflicts(copies_by_original)


def choose(
    features: Features, drop_copies: bool, device: Device
) -> tuple[dict[str, Chosen], list[LeftOut]]:
    """By set. Of two copies in different sets, the one that the probe is fitted on stays."""
    manifest = features.manifest
    sets = sorted(manifest.sets, key=lambda name: name != TRAIN)
    ids = {name: features.ids(name).astype(str) for name in sets}
    keep_masks = {name: np.ones(len(ids[name]), bool) for name in sets}
    left_out: list[LeftOut] = []
    if not drop_copies:
        return {name: Chosen(keep_masks[name], ids[name]) for name in sets}, left_out
    if manifest.copies is None:
        copies, keep_masks, left_out = _find_copies(features, ids, device)
    else:
        copies = _read_copies(features, ids)
    conflicts = {labelling: copies.list_conflicts(labelling) for labelling in manifest.labellings}
    chosen = {
        name: _select_set(name, ids[name], keep_masks[name], copies, conflicts) for name in sets
    }
    pairs = dict.fromkeys(
        f"{member.full_id} = {original.full_id}"
        for labelling_conflicts in conflicts.values()
        for original, *members in labelling_conflicts
        for member in members
        if member.label != original.label
    )
    reason = "label conflicts: copies of an image that has another label"
    return chosen, left_out + ([LeftOut.of(reason, list(pairs))] if pairs else [])


def _select_set(
    set_name: str,
    ids: np.ndarray,
    keep_mask: np.ndarray,
    copies: Copies,
    conflicts: dict[str, list[Conflict]],
) -> Chosen:
    names, measured_ids = copies.name_by_full_id, set(ids[keep_mask].tolist())
    listed = {c: of for c, of in copies.original_by_copy.items() if names[c][0] == set_name}
    # The original of a conflict may have the wrong label, so it gets a row even if not measured.
    for original, copy, *_ in (conflict for each in conflicts.values() for conflict in each):
        if original.set_name == set_name and original.id not in measured_ids:
            listed.setdefault(original.full_id, copy.full_id)
    return Chosen(
        keep_mask,
        ids[keep_mask],
        {names[copy][1]: original for copy, original in listed.items()},
        {name: [labels.get(copy) for copy in listed] for name, labels in copies.labels.items()},
        conflicts,
    )


def _read_copies(features: Features, ids: Mapping[str, np.ndarray]) -> Copies:
    """Return the copies that were found among the images, and have no features."""
    manifest, stored = features.manifest, features.manifest.copies or {}

    def parse_name(full_id: str) -> Name:
        set_name, separator, id_ = full_id.partition(":")
        is_prefixed = separator and set_name in manifest.sets[1:]
        return (set_name, id_) if is_prefixed else (manifest.sets[0], full_id)

    names = {full_id: parse_name(full_id) for pair in stored.items() for full_id in pair}
    # Features of 0.2.0 also list a further set's versions of the main images, which are measured.
    measured = {(name, id_) for name, set_ids in ids.items() for id_ in set_ids.tolist()}
    unmeasured = {copy: of for copy, of in stored.items() if names[copy] not in measured}
    return Copies(unmeasured, names, manifest.copy_labels)


def _find_copies(
    features: Features, ids: Mapping[str, np.ndarray], device: Device
) -> tuple[Copies, dict[str, np.ndarray], list[LeftOut]]:
    """Return the copies among the rows, each set's mask of the other rows, and an account."""
    manifest, main_set = features.manifest, features.manifest.sets[0]
    labels = np.concatenate(
        [np.column_stack([features.labels(s, name) for name in manifest.labellings]) for s in ids]
    )
    originals = _find_original_rows(features, ids, labels, device)
    names = [(set_name, id_) for set_name, set_ids in ids.items() for id_ in set_ids.tolist()]
    full_ids = [id_ if set_name == main_set else f"{set_name}/{id_}" for set_name, id_ in names]
    keep_masks, left_out, start = {}, [], 0
    for set_name, set_ids in ids.items():
        rows = np.arange(start, start := start + len(set_ids))
        keep_mask = keep_masks[set_name] = originals[rows] == rows
        if not keep_mask.any():
            raise TgoError(
                f"Every image of the set {set_name} is a copy of one that the probe is fitted on."
            )
        classes = labels[rows, 0]
        lost = np.setdiff1d(classes[classes != UNLABELLED], classes[keep_mask])
        reasons = {
            "copies of another row": [
                f"{full_ids[row]} = {full_ids[originals[row]]}" for row in rows[~keep_mask]
            ],
            "classes whose rows are all copies": [manifest.classes[code] for code in lost],
        }
        left_out += [LeftOut.of(reason, items) for reason, items in reasons.items() if items]
    copy_rows = np.flatnonzero(originals != np.arange(len(originals)))
    rows = np.union1d(copy_rows, originals[copy_rows])
    copies = Copies(
        {full_ids[row]: full_ids[originals[row]] for row in copy_rows},
        {full_ids[row]: names[row] for row in rows},
        name_labels(manifest.labellings, [full_ids[row] for row in rows], labels[rows]),
    )
    return copies, keep_masks, left_out


def _find_original_rows(
    features: Features, ids: Mapping[str, np.ndarray], labels: np.ndarray, device: Device
) -> np.ndarray:
    """Over all the sets in turn, at the first checkpoint: a Recorder has no other to go by."""
    layers, labelling = features.manifest.layers, next(iter(features.manifest.labellings))
    label_counts = {set_name: len(features.labels(set_name, labelling)) for set_name in ids}

    def join_sets(layer: str) -> Array:
        parts = [
            as_points(features.pooled(n, layer, 0), layer, label_counts[n], device) for n in ids
        ]
        return parts[0] if len(parts) == 1 else get_namespace(parts[0]).concat(parts)

    deep = join_sets(layers[-1])
    originals = find_originals(deep, join_sets(layers[0]) if layers[1:] else deep, labels)
    group_names = [
        np.full(len(set_ids), "") if (names := features.read_groups(set_name)) is None else names
        for set_name, set_ids in ids.items()
    ]
    return keep_group_members(originals, labels, np.concatenate(group_names))
