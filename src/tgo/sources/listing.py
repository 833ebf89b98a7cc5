"""From a source's name to its images in a fixed order, and an account of what was understood."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tgo.errors import TgoError, listing
from tgo.formats.manifest import CLASS, LeftOut
from tgo.sources import groups
from tgo.sources.decode import Picture
from tgo.sources.found import Entry, ParquetCell, Reading, clean
from tgo.sources.labels import encode, unlabelled_marks
from tgo.sources.layouts import builtin, detect, parquet


@dataclass(frozen=True)
class Listing:
    source: str
    layout: str
    entries: list[Entry]  # each one's split is train, val, or None where there are no splits
    labellings: list[str]
    left_out: list[LeftOut]
    group_column: str | None = None

    @property
    def shared_groups(self) -> set[str]:
        """The groups that have both training and held-out images."""
        train, held_out = (
            {e.group for e in self.entries if e.split == s} for s in ("train", "val")
        )
        return (train & held_out) - {""}

    def labels(self) -> dict[str, tuple[list[str], np.ndarray]]:
        """By labelling: its classes, and each image's position among them."""
        columns = zip(*((entry.label, *entry.other_labels) for entry in self.entries), strict=True)
        return {name: encode(own) for name, own in zip(self.labellings, columns, strict=True)}

    def account(self) -> str:
        lines = [f"Read {self.source} as {self.layout}."]
        titles = {"train": "Training", "val": "Held out", None: "No split"}
        for split, title in titles.items():
            if labels := [entry.label for entry in self.entries if entry.split == split]:
                counts = Counter(label for label in labels if label is not None)
                sizes = listing((f"{name} {count:,}" for name, count in counts.items()), 12)
                classes = f"in {len(counts):,} classes: {sizes}" if counts else "without labels"
                lines.append(f"  {title}: {len(labels):,} images {classes}")
        if self.group_column:
            group_names = [entry.group for entry in self.entries]
            lines.append(f"  {groups.describe_groups(self.group_column, group_names)}")
        if shared_count := len(self.shared_groups):
            lines.append(
                f"  The training and held-out splits share {shared_count:,} of the groups."
            )
        return "\n".join(lines + [f"  {item.sentence}" for item in self.left_out])


def list_source(
    source: str,
    classes: Sequence[str | int] | None = None,
    label_columns: Sequence[str] | None = None,
    layout: str = "auto",
    group_column: str = groups.AUTO,
) -> Listing:
    path = Path(source).expanduser()
    reading = Reading(
        path if path.is_dir() else path.parent, label_columns or (), layout, group_column
    )
    entries = _read(source, path, reading)
    if label_columns and reading.layouts == ["class folders"]:
        raise TgoError(f"{source} has class folders, and no table to take label columns from.")
    if any(entry.label is not None for entry in entries):
        entries = _hold_out(_labelled(entries, reading), reading)
        entries = _keep(_match_held_out_classes(entries), classes, reading)
        if len(names := {entry.label for entry in entries}) < 2:
            raise TgoError(f"{source} has one class, {names.pop()!r}. At least two are needed.")
    else:
        entries = [entry._replace(split=None) for entry in entries]
    # Sorted, so that neither the file system nor the order of rows changes a result.
    entries.sort(key=lambda e: (e.split == "val", e.label or "", e.id.casefold(), e.id))
    entries = reading.shorten_ids(entries)
    found = " and ".join(reading.layouts) or "images without labels"
    labellings = list(label_columns) if label_columns and label_columns[1:] else [CLASS]
    column_name = listing(dict.fromkeys(reading.group_column_names)) or None
    _validate_groups(source, entries, group_column, column_name)
    return Listing(source, found, entries, labellings, reading.left_out(), column_name)


def pictures_of(entries: Sequence[Entry], scratch: Path) -> list[Picture]:
    """Ready to decode. Images inside Parquet files are first copied out into `scratch`."""
    images = [entry.image for entry in entries]
    cells = [image for image in images if isinstance(image, ParquetCell)]
    unpacked = parquet.unpack(cells, scratch / "unpacked.bin") if cells else {}
    return [unpacked[image] if isinstance(image, ParquetCell) else image for image in images]


def hash_pictures(pictures: Sequence[Picture]) -> str:
    """Hash the content of these images' files, whatever their names and order."""
    contents = (p.tobytes() if isinstance(p, np.ndarray) else p.read_bytes() for p in pictures)
    digests = sorted(hashlib.sha256(content).digest() for content in contents)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


def _read(source: str, path: Path, reading: Reading) -> list[Entry]:
    if source in builtin.NAMES:
        reading.found("a built-in data set")
        return builtin.list_builtin(source)
    if path.exists():
        return (detect.read_folder if path.is_dir() else detect.read_file)(path, reading)
    raise TgoError(
        f"data.source is {source!r}, but should be an image folder, a table or one of "
        f"{listing(builtin.NAMES)}."
    )


def _validate_groups(
    source: str, entries: list[Entry], requested: str, column_name: str | None
) -> None:
    if column_name is None and requested not in (groups.AUTO, groups.NO_GROUPS):
        raise groups.MissingGroupColumnError(
            f"{source} has no table with the group column {requested!r}."
        )
    cells = {(entry.label, entry.group or entry.id) for entry in entries}
    class_count = len({entry.label for entry in entries})
    if column_name and requested == groups.AUTO and len(cells) == class_count > 1:
        raise TgoError(
            f"In {source}, each class has one value of {column_name}, so no group can be held out. "
            f"If that column only describes the class, set {groups.OPTIONS} to {groups.NO_GROUPS}."
        )


def _labelled(entries: list[Entry], reading: Reading) -> list[Entry]:
    missing = {None, *unlabelled_marks({entry.label for entry in entries})}
    reading.leave_out("images without a label", (e.id for e in entries if e.label in missing))
    return [entry for entry in entries if entry.label not in missing]


def _hold_out(entries: list[Entry], reading: Reading) -> list[Entry]:
    """Test images stay untouched where there are validation images."""
    splits = {entry.split for entry in entries}
    held_out = next((split for split in ("val", "test") if split in splits), None)
    if held_out is None or not splits & {"train", None}:
        return [entry._replace(split=None) for entry in entries]
    roles = {"train": "train", None: "train", held_out: "val"}
    unused = (entry.id for entry in entries if entry.split not in roles)
    reading.leave_out("test images, which stay untouched", unused)
    return [entry._replace(split=roles[entry.split]) for entry in entries if entry.split in roles]


def _match_held_out_classes(entries: list[Entry]) -> list[Entry]:
    trained = {str(entry.label) for entry in entries if entry.split != "val"}
    spelling = {e.label: _same_class(str(e.label), trained) or e.label for e in entries}
    return [
        e if spelling[e.label] == e.label else e._replace(label=spelling[e.label]) for e in entries
    ]


def _keep(
    entries: list[Entry], classes: Sequence[str | int] | None, reading: Reading
) -> list[Entry]:
    present = {str(entry.label) for entry in entries}
    if classes is not None:
        matched = {name: _same_class(clean(str(name)), present) for name in classes}
        if missing := [name for name, match in matched.items() if match is None]:
            raise TgoError(
                f"data.classes names {listing(missing)}, which the source lacks. "
                f"It has {listing(sorted(present))}."
            )
        kept = set(matched.values())
        reading.leave_out("classes that data.classes does not name", sorted(present - kept))
        entries = [entry for entry in entries if entry.label in kept]
    trained, held_out = ({str(e.label) for e in entries if e.split == s} for s in ("train", "val"))
    if untrained := held_out - trained:
        raise TgoError(
            f"These held-out classes have no training images: {listing(sorted(untrained))}. "
            "Check their spelling, or choose the classes to keep with data.classes."
        )
    reading.leave_out("classes without a held-out image", sorted(trained - held_out))
    return entries


def _same_class(name: str, known: set[str]) -> str | None:
    """The exact name, or else the only one that differs from it in letter case."""
    if name in known:
        return name
    matches = [other for other in known if other.casefold() == name.casefold()]
    return matches[0] if len(matches) == 1 else None
