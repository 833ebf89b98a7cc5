"""Reads lists of labels and of classes."""

import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import Any

from tgo.errors import TgoError, listing
from tgo.geometry.arrays import as_text
from tgo.sources import text
from tgo.sources.found import clean
from tgo.sources.layouts.columns import find_table

MOST_TITLE_LINES = 20


def read_labels(path: Path, count: int | None = None, column: str = "") -> list[str] | list[int]:
    """`count`, the number of images, tells a header from a class that is called "label"."""
    names = [text.spell_label(name) for name in _read_names(path, count, column)]
    text.refuse_mixed_case(set(names), path)
    if len(set(names)) == len(names) > 2:
        raise TgoError(
            f"No two labels in {path} are the same. If it has several columns, give it a header "
            "that names one of them `label`."
        )
    text.refuse_missing_marks(names, path)
    return [int(name) for name in names] if all(map(text.WHOLE.fullmatch, names)) else names


def rows_of(path: Path, ids: Any) -> list[int] | None:
    """Each image's row in a table that names the images. None if it names none of them."""
    if path.suffix.lower() == ".npy" or (table := find_table(path)) is None:
        return None
    given = as_text(ids)
    wanted, listed = (
        [PurePosixPath(text.spell_number(clean(name)).replace("\\", "/")) for name in names]
        for names in (given, table.cells(table.path))
    )
    for part in (str, attrgetter("name"), attrgetter("stem")):
        rows = {part(name): row for row, name in enumerate(listed)}
        found = [rows.get(part(name), -1) for name in wanted]
        if len(rows) == len(listed) and -1 not in found and len(set(found)) == len(found):
            return found
    if {name.stem for name in listed}.isdisjoint(name.stem for name in wanted):
        return None
    unmatched = [name for name, row in zip(given, found, strict=True) if row < 0]
    raise TgoError(
        f"{path} names images, but not each of the features' once"
        + (f": it lacks {listing(unmatched, 3)}." if unmatched else ".")
    )


def read_other_columns(path: Path, label_columns: Sequence[str]) -> dict[str, list[str]]:
    """Return the cells of a table's columns by name, except its labels. A plain list has none."""
    requested: list[tuple[str, ...]] = [(text.spelled(name),) for name in label_columns]
    label_names = requested or [text.LABEL_NAMES]
    for header, rows, _ in _iter_tables(text.read_text(path), label_names[0], path):
        label_indices = [text.find_column(header, names) for names in label_names]
        return {
            name: [cells[index] if index < len(cells) else "" for _, cells in rows]
            for index, name in enumerate(header)
            if name and index not in label_indices
        }
    return {}


def read_class_list(path: Path) -> list[str]:
    """WordNet ids may have their descriptions after them, as in ImageNet's own list."""
    names = _read_names(path, None, "")
    return re.findall(r"\bn\d{8}\b", " ".join(names).lower()) or names


def _read_names(path: Path, count: int | None, column: str) -> list[str]:
    """A table's label column or, if there is no such header, one name per line."""
    content = text.read_text(path)
    lines = [name for line in content.splitlines() if (name := _as_typed(line))]
    if count == len(lines) and not column:
        return lines
    wanted = (text.spelled(column),) if column else text.LABEL_NAMES
    for names in _under_a_header(content, lines, wanted, path):
        return names
    if column:
        raise TgoError(f"{path} has no column {column}.")
    return lines


def _iter_tables(
    content: str, label_names: tuple[str, ...], path: Path
) -> Iterator[tuple[list[str], text.Rows, int]]:
    """Yield each header that has one of `label_names`, its rows, and that column's index."""
    for rows in text.readings(content, path):
        for index, (_, header) in enumerate(rows[:MOST_TITLE_LINES]):
            column = text.find_column(header, label_names)
            if column is not None and sum(map(bool, header)) + column > 1:
                yield header, rows[index + 1 :], column


def _under_a_header(
    content: str, lines: list[str], wanted: tuple[str, ...], path: Path
) -> Iterator[list[str]]:
    for _, rows, column in _iter_tables(content, wanted, path):
        yield [text.cell_at(row, column, "label", path) for row in rows]
    for position, line in enumerate(lines[:MOST_TITLE_LINES]):
        # Further down a plain list, or twice in it, a word such as "target" is a class.
        words = wanted[:2] if position else wanted
        if text.spelled(line) in words and (position == 0 or lines.count(line) == 1):
            yield lines[position + 1 :]


def _as_typed(line: str) -> str:
    """Only quotes around the whole name are a spreadsheet's."""
    name = clean(line.strip(text.SEPARATORS + " "))
    if len(name) > 1 and name[0] == name[-1] == '"':
        return name[1:-1].replace('""', '"').strip()
    return name
