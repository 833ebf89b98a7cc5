"""What a reader finds in a source: labelled images, and all that it passes over."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tgo.formats.manifest import LeftOut
from tgo.formats.paths import shorten_paths

# Each split, with the words for it. Of val and test, the first that has labels is held out.
SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev", "eval"),
    "test": ("test", "testing"),
    "unlabelled": ("pred", "predict", "unlabeled", "unlabelled"),
}


class ParquetCell(NamedTuple):
    file: Path
    column: str
    row: int


class Entry(NamedTuple):
    id: str  # the path below the source, where there is one
    label: str | None
    split: str | None
    image: Path | np.ndarray | ParquetCell
    other_labels: tuple[str | None, ...] = ()  # under the further labellings that were asked for
    group: str = ""  # empty if the image has no group


@dataclass
class Reading:
    """What the user asked for, and what the readers note on their way."""

    root: Path
    label_columns: Sequence[str] = ()
    layout: str = "auto"
    group_column: str = "auto"
    group_column_names: list[str] = field(default_factory=list)  # as the tables spell them
    layouts: list[str] = field(default_factory=list)
    headers: list[list[str]] = field(default_factory=list)  # of the tables so far, but tests'
    absolute_path_by_id: dict[str, str] = field(default_factory=dict)  # of images outside `root`
    passed_over: dict[str, list[str]] = field(default_factory=dict)  # names, by reason

    def found(self, layout: str) -> None:
        if layout not in self.layouts:
            self.layouts.append(layout)

    def leave_out(self, reason: str, names: Iterable[str]) -> None:
        if listed := list(names):
            self.passed_over.setdefault(reason, []).extend(listed)

    def left_out(self) -> list[LeftOut]:
        return [LeftOut.of(reason, names) for reason, names in self.passed_over.items()]

    def shorten_ids(self, entries: list[Entry]) -> list[Entry]:
        """Rename the images in `absolute_path_by_id`, whose ids would spell out those paths."""
        short_by_path = shorten_paths(
            [*self.absolute_path_by_id.values(), *(e.id for e in entries)]
        )
        short_by_id = {id_: short_by_path[path] for id_, path in self.absolute_path_by_id.items()}
        for names in self.passed_over.values():
            names[:] = [short_by_id.get(name, name) for name in names]
        return [e._replace(id=short_by_id[e.id]) if e.id in short_by_id else e for e in entries]

    def id_of(self, path: str | Path) -> str:
        text, root = str(path), os.path.join(self.root, "")
        below = text.removeprefix(root) if text.startswith(root) else os.path.relpath(text, root)
        return clean(below).replace(os.sep, "/")


def clean(name: str) -> str:
    """One spelling for a name, whichever system stored its accents."""
    if name.isascii():
        return name.strip()
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace")).strip()


def split_named(name: str) -> str | None:
    return next((split for split, words in SPLITS.items() if name.casefold() in words), None)


def words_of(name: str) -> list[str]:
    return re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)


def split_in(name: str) -> str | None:
    """The one split that a name such as seg_train, TestSet or train-00000 mentions."""
    splits = {split_named(word) for word in words_of(name)} - {None}
    return splits.pop() if len(splits) == 1 else None
