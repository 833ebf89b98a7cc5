"""Images that a table lists: tgo's own, Kaggle's, Hugging Face's, Roboflow's, Tiny-ImageNet's."""

import os
import posixpath
from functools import cached_property
from pathlib import Path

from tgo.errors import TgoError, listing
from tgo.sources import text, tree
from tgo.sources.found import SPLITS, Entry, Reading, clean, split_in, split_named
from tgo.sources.groups import (
    AUTO,
    NO_GROUPS,
    MissingGroupColumnError,
    find_group_column,
    parse_group_names,
)
from tgo.sources.layouts.columns import Table, find_table, label_columns, lacks_the_labels

TRIED_ROWS = 20


def read_table(file: Path, split: str | None, reading: Reading) -> list[Entry] | None:
    """None if it is no table of images and labels. `split` is that of its folder, if any."""
    table = find_table(file)
    if table is None:
        return None
    if not table.rows:
        raise TgoError(f"{file} lists no images.")
    finder = _Finder(file, split or split_in(file.stem))
    names = table.cells(table.path)
    if not any(tree.is_image(name) or finder.find(name) for name in names[:TRIED_ROWS]):
        return None
    if finder.split != "test":
        reading.headers.append(table.header)
    elif lacks_the_labels(table, reading.headers, reading.label_columns):
        return None
    if reading.group_column not in (AUTO, NO_GROUPS):  # so that it is not read as the labels
        group_index = text.find_column(table.header, (text.spelled(reading.group_column),))
        table = table._replace(group=group_index)
    if (labels := label_columns(table, reading.label_columns, file)) is None:
        return None
    columns, group_names = labels.cells, _read_groups(table, labels.column_indices, file, reading)

    entries: dict[str, Entry] = {}
    for row, group, *cells in zip(table.rows, group_names, *columns, strict=True):
        if any(row[1][len(table.header) :]):
            raise TgoError(
                f"{file}, line {row[0]}: there are more cells than columns. Put quotes around a "
                "name that contains the separator."
            )
        own_split = _split(row, table, file) or finder.split
        name = text.cell_at(row, table.path, "path", file)
        path = finder.find(name, own_split) or file.parent / name
        id_ = reading.id_of(path)
        if id_.startswith("../") and os.path.isabs(os.path.expanduser(name)):
            reading.absolute_path_by_id[id_] = clean(os.path.abspath(path))
        own_split = own_split or split_in(id_.partition("/")[0] if "/" in id_ else "")
        if not cells[0] and own_split not in ("test", "unlabelled"):
            raise TgoError(f"{file}, line {row[0]}: the label is missing.")
        label, *others = (text.spell_label(cell) or None for cell in cells)
        entry = Entry(id_, label, own_split, path, tuple(others), group)
        if entries.setdefault(id_, entry) != entry:
            raise TgoError(
                f"{file}, line {row[0]}: {name} is listed above with another label, split or group."
            )
    for cells in columns:
        text.refuse_mixed_case(set(cells), file)
        text.refuse_missing_marks([text.spell_number(cell) for cell in cells], file)
    reading.found(f"the table {file.name}")
    return list(entries.values())


def add_groups(entries: list[Entry], file: Path, reading: Reading) -> list[Entry]:
    """Return `entries`, which class directories labeled, with the groups that `file` gives them."""
    if (table := find_table(file)) is None:
        return entries
    try:
        group_names = _read_groups(table, [], file, reading)
    except MissingGroupColumnError:  # another table may have it
        return entries
    finder, group_by_id = _Finder(file, split_in(file.stem)), {}
    for row, name, group in zip(table.rows, table.cells(table.path), group_names, strict=True):
        if group and name and (path := finder.find(name, _split(row, table, file))):
            group_by_id[reading.id_of(path)] = group
    return [entry._replace(group=group_by_id.get(entry.id, entry.group)) for entry in entries]


def _read_groups(table: Table, label_indices: list[int], file: Path, reading: Reading) -> list[str]:
    """Return each row's group name, or "" for every row if the table has no group column."""
    indices = table._replace(group=None).others
    names = [table.header[index] for index in indices if index not in label_indices]
    if (name := find_group_column(names, reading.group_column, file)) is None:
        return [""] * len(table.rows)
    reading.group_column_names.append(name)
    return parse_group_names(table.cells(table.header.index(name)), file)


def _split(row: tuple[int, list[str]], table: Table, file: Path) -> str | None:
    if table.split is None:
        return None
    name = text.cell_at(row, table.split, "split", file)
    if (split := split_named(name)) is None:
        known = listing(word for words in SPLITS.values() for word in words)
        raise TgoError(
            f"{file}, line {row[0]}: the split is {name.casefold()!r}, "
            f"but should be one of {known}."
        )
    return split


class _Finder:
    """Finds a file by its path from the table, or by its name with or without the extension."""

    def __init__(self, table: Path, split: str | None) -> None:
        self.table, self.split = table, split

    def find(self, name: str, split: str | None = None) -> Path | None:
        name = posixpath.normpath(name.replace("\\", "/"))
        path = self.table.parent / os.path.expanduser(name)
        if tree.is_image(name) and path.is_file():
            return path
        known = self._by_name.get(posixpath.basename(text.spell_number(name)), [])
        ending = "/" + text.spell_number(name)
        found = [f for f in known if f.endswith(ending) or f.rpartition(".")[0].endswith(ending)]
        if len(found) > 1:  # Kaggle numbers the images of train/ and of test/ from 1
            wanted = split or self.split or "train"
            found = [f for f in found if wanted in map(split_in, f.split("/")[:-1])] or found
        if len(found) > 1:
            raise TgoError(
                f"{self.table}: {name} could be any of {listing((f[1:] for f in found), 4)}. "
                "Write its path from the table's folder."
            )
        return self._paths[found[0]] if found else None

    @cached_property
    def _paths(self) -> dict[str, Path]:
        """By their cleaned path from the table's folder, behind a slash."""
        reading = Reading(self.table.parent)
        files = filter(tree.is_image, tree.files_below(self.table.parent))
        return {f"/{reading.id_of(file)}": Path(file) for file in files}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name: dict[str, list[str]] = {}
        for path in self._paths:
            name = clean(posixpath.basename(path))
            for key in (name, name.rpartition(".")[0]):
                by_name.setdefault(key, []).append(path)
        return by_name
