"""Parquet files with the images inside, as Hugging Face's data sets have them."""

import json
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from tgo.errors import TgoError, listing
from tgo.formats.storage import Excerpt
from tgo.sources import text
from tgo.sources.found import Entry, ParquetCell, Reading, split_in
from tgo.sources.groups import find_group_column, parse_group_names

LABEL_NAMES = (*text.LABEL_NAMES, "finelabel")
ROWS_AT_ONCE = 64


def read_parquet(files: Sequence[Path], reading: Reading) -> list[Entry]:
    parents = {file.parent for file in files if not split_in(file.parent.name)}
    if len(parents) > 1:
        raise TgoError(
            f"{reading.root} has Parquet files in {listing(sorted(p.name for p in parents))}, "
            "which may be versions of one data set. Give one of these folders as the source."
        )
    reading.found("Parquet files")
    if known := [file for file in files if _split_of(file)]:
        unknown = (reading.id_of(file) for file in files if file not in known)
        reading.leave_out("Parquet files of a split that tgo does not know", unknown)
    return [entry for file in known or files for entry in _read_file(file, reading)]


def unpack(cells: Sequence[ParquetCell], spool: Path) -> dict[ParquetCell, Excerpt]:
    """Copies these images into one file, where each can be read without its neighbours."""
    excerpts = {}
    with spool.open("wb") as joined:
        for (file, column), group in groupby(sorted(cells), lambda cell: cell[:2]):
            wanted = {cell.row: cell for cell in group}
            batches = _open(file).iter_batches(ROWS_AT_ONCE, columns=[column])
            images = (image for batch in batches for image in batch[column].to_pylist())
            for row, image in enumerate(images):
                if cell := wanted.get(row):
                    start = joined.tell()
                    joined.write((image["bytes"] if isinstance(image, dict) else image) or b"")
                    excerpts[cell] = Excerpt(spool, start, joined.tell(), f"{file}, row {row}")
    return excerpts


def _read_file(file: Path, reading: Reading) -> list[Entry]:
    parquet = _open(file)
    schema = parquet.schema_arrow
    images = [field.name for field in schema if "binary" in str(field.type)]
    if len(images) > 1:
        images = [name for name in images if name in ("image", "img")]
    if len(images) != 1:
        raise TgoError(f"{file} should have one column of images. It has {listing(schema.names)}.")
    others = [name for name in schema.names if name != images[0]]
    named: list[tuple[str, ...]] = [(text.spelled(name),) for name in reading.label_columns]
    wanted = named or [LABEL_NAMES]
    found = [text.find_column(others, names) for names in wanted]
    if None in found and (others or reading.label_columns):
        raise TgoError(
            f"{file} has the columns {listing(others)}. Choose the labels among them with "
            "--label-column or data.label_columns."
        )
    labels = [_labels(parquet, others[column]) for column in found if column is not None]
    rows = zip(*labels or [[None] * parquet.metadata.num_rows], strict=True)
    name, split = reading.id_of(file), _split_of(file)
    unused_names = [other for index, other in enumerate(others) if index not in found]
    group_names = _read_groups(parquet, unused_names, file, reading)
    cells = (ParquetCell(file, images[0], row) for row in range(parquet.metadata.num_rows))
    return [
        Entry(f"{name}/{cell.row:06d}", label, split, cell, tuple(rest), group)
        for cell, (label, *rest), group in zip(cells, rows, group_names, strict=True)
    ]


def _read_groups(parquet: Any, column_names: list[str], file: Path, reading: Reading) -> list[str]:
    """Return each row's group name, or "" for every row if the file has no group column."""
    types = {name: parquet.schema_arrow.field(name).type for name in column_names}
    names = [n for n, dtype in types.items() if not dtype.num_fields and "binary" not in str(dtype)]
    if (name := find_group_column(names, reading.group_column, file)) is None:
        return [""] * int(parquet.metadata.num_rows)
    reading.group_column_names.append(name)
    values = parquet.read([name])[name].to_pylist()
    return parse_group_names((text.clean(str(value)) for value in values), file)


def _split_of(file: Path) -> str | None:
    return split_in(file.stem) or split_in(file.parent.name)


def _labels(parquet: Any, column: str) -> list[str | None]:
    """By name where Hugging Face stored the names. It writes -1 for no label."""
    notes = json.loads((parquet.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
    feature = notes.get("info", {}).get("features", {}).get(column, {})
    names = dict(enumerate(feature.get("names", [])))
    values = parquet.read([column])[column].to_pylist()
    if any(isinstance(value, list | dict) for value in values):
        raise TgoError(f"The column {column} has several labels for an image, and tgo needs one.")
    return [None if v is None else text.spell_number(str(names.get(v, v))) for v in values]


def _open(file: Path) -> Any:
    import pyarrow.parquet

    try:
        return pyarrow.parquet.ParquetFile(file)
    except (OSError, ValueError) as error:
        raise TgoError(f"{file} cannot be read as Parquet: {error}") from None
