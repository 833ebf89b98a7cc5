"""A folder for each class, with or without split folders above them."""

import os
from itertools import pairwise
from pathlib import Path

from tgo.console import say
from tgo.errors import TgoError, listing
from tgo.sources import tree
from tgo.sources.found import Entry, Reading, clean, split_in, split_named, words_of
from tgo.sources.layouts.columns import SUFFIXES

STORAGE_NAMES = ("images", "image", "imgs", "img", "data")


def split_folders(root: Path) -> dict[str, Path]:
    """Empty if the folders are classes. "train" may be one, as in a set of vehicles."""
    folders = [folder for folder in tree.subfolders(root) if tree.has_images(folder)]
    exact = {split: f for f in reversed(folders) if (split := split_named(f.name))}
    loose = [(split, f) for f in folders if (split := _loosely_named(f)) and split not in exact]
    named = dict(loose) | exact
    all_are_splits = len(exact) + len(loose) == len(folders)
    nested = [split for split, folder in named.items() if tree.subfolders(folder)]
    if not (all_are_splits or ("train" in nested and named.keys() & {"val", "test"})):
        if lone := [exact[split] for split in nested if split in exact]:
            others = listing(f.name for f in folders if f not in lone)
            raise TgoError(
                f"{root} has the split {lone[0].name}/ beside {others}. Name the splits train/ and "
                f"val/, or give {lone[0]} as the source."
            )
        return {}
    if len(dict(loose)) < len(loose):
        raise TgoError(
            f"{root} has several folders for one split: {listing(f.name for _, f in loose)}. "
            "Name the ones to use train/ and val/."
        )
    return named


def _loosely_named(folder: Path) -> str | None:
    """seg_train/ with classes in it is a split, and so is test_images/. test_tube/ is a class."""
    words = {word.casefold() for word in words_of(folder.name) if not split_named(word)}
    is_plain = words <= {*STORAGE_NAMES, "set", "split", "dataset", "seg"}
    has_table = any(f.name.lower().endswith(SUFFIXES) for f in tree.loose_files(folder))
    return split_in(folder.name) if is_plain or has_table or tree.subfolders(folder) else None


def inner_folder(split: Path) -> Path:
    """Past the second seg_train/ that unpacking an archive adds, or an images/ above classes."""
    inner = tree.subfolders(split)
    loose = [file.name for file in tree.loose_files(split)]
    if len(inner) != 1 or any(tree.is_image(n) or n.lower().endswith(SUFFIXES) for n in loose):
        return split
    is_wrapper = split_in(inner[0].name) or inner[0].name.casefold() in STORAGE_NAMES
    return inner_folder(inner[0]) if is_wrapper else split


def read_classes(folder: Path, split: str | None, reading: Reading) -> list[Entry]:
    """Images that are in no class folder have no label."""
    classes = tree.subfolders(folder)
    for directory in (c for c in classes if tree.has_output(c) and tree.has_images(c)):
        say(f"{directory} holds both tgo's output and other images. It is read as a class.")
    _refuse_unknown_splits(folder, classes)
    entries, barren = [], []
    for name, files in ((clean(c.name), list(tree.files_below(c))) for c in classes):
        images = [file for file in files if tree.is_image(file)]
        entries += [Entry(reading.id_of(file), name, split, Path(file)) for file in images]
        others = (reading.id_of(file) for file in files if not tree.is_image(file))
        reading.leave_out("files of a type that tgo does not read", others)
        if not images:
            barren.append(reading.id_of(folder / name))
    reading.leave_out("class folders without an image that tgo reads", barren)
    if entries:
        reading.found("class folders")
    loose = [file for file in tree.loose_files(folder) if tree.is_image(file.name)]
    return entries + [Entry(reading.id_of(file), None, split, file) for file in loose]


def _refuse_unknown_splits(folder: Path, classes: list[Path]) -> None:
    inner = [{sub.name for sub in tree.subfolders(each)} for each in classes]
    shared = any(len(a & b) > 1 for a, b in pairwise(inner))
    if shared and not any(tree.is_image(name) for each in classes for name in os.listdir(each)):
        raise TgoError(
            f"The folders of {folder} ({listing(f.name for f in classes)}) look like splits, not "
            "classes. Name them train/ and val/, or list the images in a CSV."
        )
