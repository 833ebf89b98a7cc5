"""Decodes a source once and fixes its splits and analysis sample."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from PIL import Image

from tgo.compute import ComputeParams
from tgo.console import say
from tgo.duplicates import keep_group_members, select_originals
from tgo.errors import TgoError
from tgo.formats import images
from tgo.formats.manifest import HELD_OUT, Hashes, LeftOut, Sampling
from tgo.formats.storage import require_space
from tgo.limits import check_limit
from tgo.prepare import watch
from tgo.prepare.params import DataParams
from tgo.prepare.split import Split, split_images
from tgo.sources.conflicts import separate_labels
from tgo.sources.copies import Glance, find_originals, glance
from tgo.sources.decode import Options, Picture, decode_all, typical_sizes, with_one_scale
from tgo.sources.listing import Listing, hash_pictures, pictures_of
from tgo.sources.screening import describe_copies, screen
from tgo.sources.splits import draw_sample, shuffle_share

LONGEST = 8  # times the shorter side; a longer image is squeezed to this


class Stored(NamedTuple):
    side: int
    source_side: int
    white: int
    shapes: np.ndarray
    resized: list[bool]
    glances: list[Glance]


def run(work: Path) -> None:
    params = DataParams.load()
    listed = params.listing()
    say(listed.account())
    watch.arrange(listed)
    prepare(listed, params, work / images.FOLDER, ComputeParams.load().workers)


def prepare(
    listed: Listing, params: DataParams, folder: Path, workers: int | None = None
) -> images.Images:
    labellings = listed.labels()
    (classes, labels), *others = labellings.values()
    classes_by_labelling = {name: names for name, (names, _) in labellings.items()}
    all_labels = np.column_stack([codes for _, codes in labellings.values()])
    _check_classes(len(classes), params)
    ids = np.array([entry.id for entry in listed.entries])
    group_names = np.array([entry.group for entry in listed.entries])
    split_rng, sample_rng, noise_rng = np.random.default_rng(params.seed).spawn(3)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as scratch:
        pictures = pictures_of(listed.entries, Path(scratch))
        stored = with_one_scale(pictures, partial(_store, pictures, params, folder, workers))
        originals = find_originals(stored.glances)
        originals = separate_labels(originals, all_labels, pictures, stored.white)
        split = split_images(listed, labels, originals, params.held_out, split_rng)
        train, held_out = split.train, split.held_out
        unused = np.setdiff1d(np.arange(len(ids)), np.append(train, held_out))
        originals = select_originals(originals, np.concatenate([train, held_out, unused]))
        originals = keep_group_members(originals, all_labels, group_names)
        unseen, screened = screen(held_out, originals, ids, labels, classes)
        sample = unseen[draw_sample(labels[unseen], params.sample, params.balanced, sample_rng)]
        # What is measured gets the model's own preprocessing, which must start from the file.
        distinct = train[originals[train] == train]
        measured = np.append(sample, images.training_draw(distinct, images.TRAINING_ORIGINALS))
        files = {row: pictures[row] for row in measured.tolist() if stored.resized[row]}
        offsets = images.write_originals(folder, files, len(ids))
        hashes = Hashes(
            source=_hash_source(listed, stored.glances),
            images={HELD_OUT: hash_pictures([pictures[row] for row in sample])},
        )

    targets = labels.copy()
    targets[train] = shuffle_share(labels[train], params.label_noise, noise_rng)
    left_out = split.left_out + screened + _unsampled(labels, split, unseen, sample, classes)
    duplicates, duplicate_labels = describe_copies(ids, originals, all_labels, classes_by_labelling)
    manifest = images.ImagesManifest(
        labellings=classes_by_labelling,
        side=stored.side,
        source_side=stored.source_side,
        white=stored.white,
        duplicates=duplicates,
        duplicate_labels=duplicate_labels,
        sampling=Sampling(
            available_count=len(unseen), drawn_count=len(sample), limit=params.sample
        ),
        hashes=hashes,
        left_out=listed.left_out + left_out,
        params={"data": params.model_dump()},
    )
    more = np.array([codes for _, codes in others]) if others else None
    groups = group_names if listed.group_column else None
    images.Images(
        folder, manifest, ids, labels, targets, train, sample, stored.shapes, offsets, more, groups
    ).write_index()
    for item in left_out:
        say(item.sentence)
    say(
        f"{len(classes)} classes at {stored.side} pixels: {len(train):,} training images "
        f"and an analysis sample of {len(sample):,}."
    )
    return images.Images.open(folder)


def _check_classes(count: int, params: DataParams) -> None:
    if not count:
        raise TgoError(
            f"{params.source} has no labels to train on. `tgo inspect` shows its layout."
        )
    check_limit("classes", count, f"{params.source} has")
    if params.balanced and params.sample < 2 * count:
        raise TgoError(
            f"data.sample is {params.sample}, but should be at least {2 * count}: "
            f"two images for each of {count} classes."
        )


def _store(
    pictures: list[Picture], params: DataParams, folder: Path, workers: int | None, white: int
) -> Stored:
    """Whole, with the shorter side at the images' typical size, up to `params.max_size`."""
    sizes = typical_sizes(pictures)
    source_side = int(np.quantile(sizes.min(axis=1), 0.9))
    side = min(source_side, params.max_size)
    aspect = np.minimum(sizes.max(axis=1) / sizes.min(axis=1), LONGEST).mean()
    require_space(folder, int(len(pictures) * side * side * aspect * 3), "The decoded images")
    resized, glances = [], []

    def pixels() -> Iterator[np.ndarray]:
        options = Options(white, enough=3 * side)
        for batch in decode_all(pictures, partial(_fit, side=side), options, workers):
            for values, changed, seen in batch:
                resized.append(changed)
                glances.append(seen)
                yield values

    return Stored(side, source_side, white, images.write_pixels(folder, pixels()), resized, glances)


def _fit(image: Image.Image, side: int) -> tuple[np.ndarray, bool, Glance]:
    width, height = (min(round(side * n / min(image.size)), LONGEST * side) for n in image.size)
    changed = (width, height) != image.size
    stored = image.resize((width, height), Image.Resampling.BICUBIC) if changed else image
    pixels = np.asarray(stored)
    return pixels, changed, glance(stored, pixels)


def _hash_source(listed: Listing, glances: list[Glance]) -> str:
    content = hashlib.sha256()
    for entry, fingerprint in zip(listed.entries, glances, strict=True):
        annotations = (entry.label, entry.other_labels, entry.split, entry.group)
        content.update(fingerprint.pixels + repr(annotations).encode())
    return content.hexdigest()[:32]


def _unsampled(
    labels: np.ndarray,
    split: Split,
    unseen: np.ndarray,
    sample: np.ndarray,
    classes: list[str],
) -> list[LeftOut]:
    reasons = {
        "classes that the random sample missed": np.setdiff1d(labels[unseen], labels[sample])
    }
    if split.is_generated:
        reasons["classes too small to hold an image out"] = np.setdiff1d(
            labels, labels[split.held_out]
        )
    return [
        LeftOut.of(why, [classes[c] for c in lost]) for why, lost in reasons.items() if len(lost)
    ]
