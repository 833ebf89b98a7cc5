"""Which columns of a table hold the images, their labels and their split."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tgo.errors import TgoError, listing
from tgo.sources import text
from tgo.sources.tree import is_image

PATH_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "img"),
    *("imagename", "imgname", "imageid", "imgid", "id", "idcode"),
)
SPLIT_NAMES = ("split", "subset", "set", "partition")
TINY_IMAGENET = "val_annotations.txt"  # no header: the file, its class, and a box
ROBOFLOW = "_classes.csv"
SUFFIXES = (".csv", ".tsv", ".jsonl", TINY_IMAGENET)


class Table(NamedTuple):
    header: list[str]
    rows: text.Rows
    path: int
    split: int | None = None
    group: int | None = None  # only if it was requested by name

    @property
    def others(self) -> list[int]:
        """The named columns that are not the images, their split or their group."""
        reserved = (self.path, self.split, self.group)
        return [i for i, name in enumerate(self.header) if name and i not in reserved]

    def cells(self, column: int) -> list[str]:
        return [cells[column] if column < len(cells) else "" for _, cells in self.rows]


class Labels(NamedTuple):
    cells: list[list[str]]  # by labelling, then by row
    column_indices: list[int]  # of the columns that they were read from


def find_table(file: Path) -> Table | None:
    """None if no column names images. Lines above the header are titles."""
    for rows in _readings(file):
        for position, (_, cells) in enumerate(rows):
            filled = [column for column, cell in enumerate(cells) if cell]
            images = [column for column in filled if is_image(cells[column])]
            path = text.find_column(cells, PATH_NAMES)
            if path is not None and len(filled) > 1 and not images:
                below = [row for row in rows[position + 1 :] if row[1] != cells]
                return Table(cells, below, path, text.find_column(cells, SPLIT_NAMES))
            if len(images) == 1 and (
                len(filled) == 2 or (file.name == TINY_IMAGENET and filled[1:])
            ):
                label = next(column for column in filled if column != images[0])
                header = ["label" if column == label else "" for column in range(len(cells))]
                return Table(header, rows[position:], images[0])  # no header, and none needed
            if (
                len(images) == 1
                and position
                and len(above := rows[position - 1][1]) == len(cells) > 2
            ):
                return Table(
                    above, rows[position:], images[0], text.find_column(above, SPLIT_NAMES)
                )
            if images:
                break
    return None


def label_columns(table: Table, wanted: Sequence[str], file: Path) -> Labels | None:
    """None if the table has no labels."""
    if wanted:
        found = [text.find_column(table.header, (text.spelled(name),)) for name in wanted]
        if missing := [name for name, column in zip(wanted, found, strict=True) if column is None]:
            raise TgoError(f"{file} has no column {listing(missing)}. {_choose(table)}")
        indices = [column for column in found if column is not None]
        return Labels([table.cells(column) for column in indices], indices)
    columns = {table.header[column]: table.cells(column) for column in table.others}
    binary = {name: cells for name, cells in columns.items() if _is_binary(cells)}
    is_roboflow, named = file.name.lower() == ROBOFLOW, named_labels(table)
    if named is not None and not (is_roboflow and len(binary) > 1):  # a class may be "target"
        return Labels([table.cells(named)], [named])
    if len(binary) > 1 and (binary.keys() == columns.keys() or is_roboflow):
        return Labels([_from_one_hot(table, binary, file)], list(map(table.header.index, binary)))
    repeating = [name for name, cells in columns.items() if len(set(cells)) < len(cells)]
    if len(columns) > 1 and repeating:
        raise TgoError(f"{file} has no column named `label`. {_choose(table)}")
    return (
        Labels([columns[repeating[0]]], [table.header.index(repeating[0])]) if repeating else None
    )


def named_labels(table: Table) -> int | None:
    return text.find_column(table.header, text.LABEL_NAMES)


def lacks_the_labels(test: Table, others: list[list[str]], wanted: Sequence[str]) -> bool:
    """A competition's test table is the training table less its labels."""
    own = set(map(text.spelled, test.header))
    is_cut = any(own < set(map(text.spelled, header)) for header in others)
    has_them = set(map(text.spelled, wanted)) <= own if wanted else named_labels(test) is not None
    return is_cut and not has_them


def _from_one_hot(table: Table, columns: dict[str, list[str]], file: Path) -> list[str]:
    """Roboflow's and Kaggle's tables with a column per class."""
    names = [name if name.casefold() != "unlabeled" else "-1" for name in columns]
    labels = []
    for (line, _), cells in zip(table.rows, zip(*columns.values(), strict=True), strict=True):
        marked = [n for n, cell in zip(names, cells, strict=True) if text.spell_number(cell) == "1"]
        if len(marked) > 1:
            raise TgoError(
                f"{file}, line {line}: the image has the classes {listing(marked)}, and tgo needs "
                f"one per image. {_choose(table)}"
            )
        labels.append(marked[0] if marked else "-1")
    return labels


def _is_binary(cells: list[str]) -> bool:
    return {text.spell_number(cell) for cell in set(cells)} <= {"0", "1", ""}


def _choose(table: Table) -> str:
    names = listing(table.header[column] for column in table.others)
    return f"Choose among {names} with --label-column or data.label_columns."


def _readings(file: Path) -> Iterator[text.Rows]:
    content = text.read_text(file)
    if file.suffix.lower() != ".jsonl":
        yield from text.readings(content, file)
        return
    records = {}
    for line, record in enumerate(content.split("\n"), 1):
        try:
            if record.strip():
                records[line] = dict(json.loads(record))
        except ValueError, TypeError:
            raise TgoError(f"{file}, line {line}: this is not a JSON object.") from None
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [(n, [_cell(record.get(key)) for key in header]) for n, record in records.items()]
    yield [(0, header), *rows]


def _cell(value: object) -> str:
    return "" if value is None else text.clean(str(value))
