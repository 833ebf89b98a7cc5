"""A user's images, decoded once and fitted to each of several models."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tgo.api.held import Encoded, encode_sets
from tgo.api.sampling import SetDraw
from tgo.console import say
from tgo.duplicates import keep_group_members, select_originals
from tgo.errors import TgoError
from tgo.extract.image_sets import ImageSet
from tgo.extract.thumbnails import SIDE, shown_ids, thumbnail, thumbnail_columns
from tgo.formats.manifest import HELD_OUT, TRAIN, UNLABELLED, LeftOut, Sampling
from tgo.models.inputs import Inputs
from tgo.models.preprocessing import Preprocessing
from tgo.sources.conflicts import separate_labels
from tgo.sources.copies import Glance, are_versions, find_originals, glance
from tgo.sources.decode import Options, Picture, decode_all, with_one_scale
from tgo.sources.found import Entry
from tgo.sources.listing import hash_pictures, pictures_of
from tgo.sources.screening import describe_copies, screen

ONLY_COMPARED = ""  # the training images of the main source, which are looked at for copies
RESERVE_FRACTION = 0.1  # of a sample, decoded in addition to replace the copies in it


class Decoded(NamedTuple):
    inputs: dict[str, list[Inputs]]  # by set, one for each model
    glances: list[Glance]
    thumbnails: list[np.ndarray]
    white: int


@dataclass(frozen=True)
class Photos:
    sets: list[dict[str, ImageSet]]  # for each model, by set
    labellings: dict[str, list[str]]
    left_out: list[LeftOut]
    copies: dict[str, str]
    copy_labels: dict[str, dict[str, str]]
    sampling: dict[str, Sampling]
    data_hash: str
    image_hashes: dict[str, str]
    thumbnails: dict[str, np.ndarray]


class Candidates:
    """The decoded images of all sets, end to end, and the copies among them.

    Args:
        draws: By set, with the main one first.
        reserve_fraction: The part of each sample's size to decode in addition.
    """

    def __init__(
        self,
        draws: Mapping[str, SetDraw],
        reserve_fraction: float,
        models: Sequence[Preprocessing],
        work: Path,
    ) -> None:
        self.draws = draws
        self.indices = {name: draw.take_indices(reserve_fraction) for name, draw in draws.items()}
        drawn = {name: [draws[name].entries[i] for i in self.indices[name]] for name in draws}
        train_ids = {entry.id for entry in drawn.get(TRAIN, ())}
        compared = [
            e
            for e in draws[HELD_OUT].listed.entries
            if e.split == "train" and e.id not in train_ids
        ]
        # Of two copies the earlier stays, so what a model or a probe was fitted on comes first.
        parts = (
            ({TRAIN: drawn[TRAIN]} if TRAIN in drawn else {}) | {ONLY_COMPARED: compared} | drawn
        )
        self.entries = [entry for entries in parts.values() for entry in entries]
        ends = np.cumsum([len(entries) for entries in parts.values()])
        self.rows = dict(zip(parts, np.split(np.arange(ends[-1]), ends), strict=False))
        prefixes = {name: "" if name in (HELD_OUT, ONLY_COMPARED) else f"{name}:" for name in parts}
        self.ids = np.array([prefixes[name] + e.id for name in parts for e in parts[name]])
        self.group_names = np.array([entry.group for entry in self.entries])

        encoded = _encode(drawn | {ONLY_COMPARED: compared}, draws)
        self.classes = encoded.classes
        self.labels = np.concatenate(
            [np.column_stack(list(encoded.codes[name].values())) for name in parts if parts[name]]
        )
        self.pictures = pictures_of(self.entries, work)
        decode_fn = partial(_decode, self.pictures, self.rows, models, work)
        self.decoded = with_one_scale(self.pictures, decode_fn)
        similar = find_originals(self.decoded.glances)
        similar = separate_labels(similar, self.labels, self.pictures, self.decoded.white)
        self.originals = np.arange(len(self.ids))
        for name, rows in self.rows.items():
            # A further set may show the main images again, unless its probes are fitted on those.
            originals = select_originals(similar, np.union1d(self.fitted_rows, rows))
            if name not in (HELD_OUT, TRAIN, ONLY_COMPARED):
                self._validate_set(name, originals)
            self.originals[rows] = keep_group_members(originals, self.labels, self.group_names)[
                rows
            ]

    @property
    def fitted_rows(self) -> np.ndarray:
        """The images that the model or the probes of further sets were fitted on."""
        return np.append(self.rows.get(TRAIN, self.rows[HELD_OUT]), self.rows[ONLY_COMPARED])

    def select_sample(self, name: str) -> np.ndarray:
        """Return the rows to measure: the first of the draw that are no copies."""
        rows, draw = self.rows[name], self.draws[name]
        rows = rows[np.argsort(draw.ranks[self.indices[name]])]
        return np.sort(rows[self.originals[rows] == rows][: draw.size])

    def is_filled(self, name: str) -> bool:
        draw = self.draws[name]
        return (
            len(self.rows[name]) == len(draw.entries) or len(self.select_sample(name)) == draw.size
        )

    def _validate_set(self, name: str, originals: np.ndarray) -> None:
        """Raise TgoError if the set shows its probes' training images, intact or corrupted."""
        rows, entries, glances = self.rows[name], self.entries, self.decoded.glances
        row_by_stem = {
            entries[row].id.rsplit(".", 1)[0]: row
            for row in self.rows.get(TRAIN, self.rows[HELD_OUT])
        }
        # A probe never sees the group that it is tested on.
        pairs = [
            (glances[row], glances[other])
            for row in rows
            if (other := row_by_stem.get(entries[row].id.rsplit(".", 1)[0])) is not None
            and not (entries[row].group and entries[row].group == entries[other].group)
        ]
        originals = keep_group_members(originals, self.labels, self.group_names)
        if np.isin(originals[rows], self.fitted_rows).all() or are_versions(pairs):
            raise TgoError(
                f"The set {name} shows the same images that its probes would be fitted on. Give "
                "others to fit them on, by --set train=SOURCE."
            )


def read_photos(
    draws: Mapping[str, SetDraw], models: Sequence[Preprocessing], work: Path
) -> Photos:
    """`draws` is by set, with the main one first."""
    reserve_fraction = RESERVE_FRACTION
    candidates = Candidates(draws, reserve_fraction, models, work)
    while not all(map(candidates.is_filled, draws)):
        reserve_fraction = 1 + 3 * reserve_fraction
        candidates = Candidates(draws, reserve_fraction, models, work)

    ids, labels, originals = candidates.ids, candidates.labels, candidates.originals
    samples = {name: candidates.select_sample(name) for name in draws}
    sets: list[dict[str, ImageSet]] = [{} for _ in models]
    left_out = [item for draw in draws.values() for item in draw.left_out]
    sampling, first_classes = {}, next(iter(candidates.classes.values()))
    for name, sample in samples.items():
        rows, draw = candidates.rows[name], draws[name]
        distinct, screened = screen(rows, originals, ids, labels[:, 0], first_classes)
        sample_ids = np.array([candidates.entries[row].id for row in sample])
        codes = dict(zip(candidates.classes, labels[sample].T, strict=True))
        group_names = candidates.group_names[sample] if draw.listed.group_column else None
        for inputs, by_set in zip(candidates.decoded.inputs[name], sets, strict=True):
            inputs.rows = sample - rows[0]
            by_set[name] = ImageSet(inputs, sample_ids, codes, group_names)
        skipped = {candidates.entries[row].id for row in np.setdiff1d(rows, distinct)}
        skipped |= set(sample_ids.tolist())
        prefix = "" if name == HELD_OUT else f"{name}:"
        if undrawn := [prefix + entry.id for entry in draw.entries if entry.id not in skipped]:
            screened.append(LeftOut.of(f"images beyond --sample {draw.size}", undrawn))
        sampling[name] = Sampling(
            available_count=len(sample) + len(undrawn), drawn_count=len(sample), limit=draw.size
        )
        left_out += screened
        for item in screened:
            say(item.sentence)
    if TRAIN not in sampling and (train_count := len(candidates.rows[ONLY_COMPARED])):
        sampling[TRAIN] = Sampling(available_count=train_count, drawn_count=0, limit=0)

    copies, copy_labels = describe_copies(ids, originals, labels, candidates.classes)
    glances, main_sample = candidates.decoded.glances, samples[HELD_OUT]
    content = hashlib.sha256(b"".join(glances[row].pixels for row in main_sample))
    content.update(labels[main_sample].tobytes() + candidates.group_names[main_sample].tobytes())
    return Photos(
        sets,
        candidates.classes,
        left_out,
        copies,
        copy_labels,
        sampling,
        content.hexdigest()[:32],
        {n: hash_pictures([candidates.pictures[row] for row in s]) for n, s in samples.items()},
        _collect_thumbnails(candidates, main_sample, copies),
    )


def _collect_thumbnails(
    candidates: Candidates, sample: np.ndarray, copies: Mapping[str, str]
) -> dict[str, np.ndarray]:
    ids = candidates.ids
    displayed_ids = shown_ids(ids[sample], copies)
    row_by_id = {id_: row for row, id_ in enumerate(ids.tolist())}
    pictures = (candidates.decoded.thumbnails[row_by_id[id_]] for id_ in displayed_ids)
    classes = dict(zip(ids[sample].tolist(), candidates.labels[sample, 0].tolist(), strict=True))
    return thumbnail_columns(displayed_ids, pictures, classes)


def _encode(entries_by_set: Mapping[str, list[Entry]], draws: Mapping[str, SetDraw]) -> Encoded:
    labels = {
        name: {
            labelling: [(e.label, *e.other_labels)[index] or str(UNLABELLED) for e in entries]
            for index, labelling in enumerate(draws.get(name, draws[HELD_OUT]).listed.labellings)
        }
        for name, entries in entries_by_set.items()
        if entries
    }
    return encode_sets(labels, {name: len(entries) for name, entries in entries_by_set.items()})


def _decode(
    pictures: list[Picture],
    rows: Mapping[str, np.ndarray],
    models: Sequence[Preprocessing],
    work: Path,
    white: int,
) -> Decoded:
    decoded = Decoded({}, [], [], white)
    for name, own in rows.items():
        used = [] if name == ONLY_COMPARED else models
        decoded.inputs[name] = [Inputs(preprocessing, work) for preprocessing in used]
        fit = partial(_fit, [preprocessing.fit for preprocessing in used])
        options = Options(white, enough=None if used else 4 * SIDE)
        for batch in decode_all([pictures[row] for row in own], fit, options):
            glances, thumbnails, *fitted = zip(*batch, strict=True)
            decoded.glances.extend(glances)
            decoded.thumbnails.extend(thumbnails)
            for inputs, pixels in zip(decoded.inputs[name], fitted, strict=True):
                inputs.append(pixels)
    return decoded


def _fit(
    fits: Sequence[Callable[[Image.Image], np.ndarray]], image: Image.Image
) -> tuple[object, ...]:
    return glance(image), thumbnail(image), *(fit(image) for fit in fits)
