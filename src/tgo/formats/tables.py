"""CSV tables that a spreadsheet opens safely, and that read back as they were written."""

import csv
import hashlib
import io
import zipfile
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

import pandas as pd

from tgo.formats.storage import writing

# A spreadsheet runs a cell that starts like a formula. A leading ' keeps it text.
FORMULA = r"^([=+\-@\t\r'])"
TABLE_COPIES = ".tgo-tables.zip"


def write_table(path: Path, table: pd.DataFrame) -> None:
    text = table.select_dtypes("str")
    guarded = {c: text[c].str.replace(FORMULA, r"'\1", regex=True) for c in text}
    with writing(path) as partial:
        table.assign(**guarded).to_csv(partial, index=False, lineterminator="\n")


def read_table(
    path: Path | io.BytesIO,
    kinds: Mapping[str, type],
    keep: Callable[[pd.DataFrame], pd.Series] | None = None,
) -> pd.DataFrame:
    """`keep` chooses rows as they stream by."""
    blank = {column: [""] for column, kind in kinds.items() if kind is float}
    with pd.read_csv(
        path,
        dtype=kinds,
        keep_default_na=False,
        na_values=blank,
        chunksize=100_000,
    ) as chunks:
        kept = [chunk[keep(chunk)] if keep else chunk for chunk in chunks]
    table = pd.concat(kept, ignore_index=True)
    return table.assign(**{c: table[c].str.removeprefix("'") for c in table if kinds[c] is str})


def write_table_copies(directory: Path, names: Iterable[str]) -> None:
    """Archive the tables, so that results still open after a spreadsheet has rewritten one."""
    with zipfile.ZipFile(directory / TABLE_COPIES, "w") as archive:
        for name in names:
            # A default ZipInfo has a constant date, so equal tables give equal archives.
            content = (directory / name).read_bytes()
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)


def recover_table(path: Path, columns: Collection[str], checksum: str) -> bytes | None:
    """Return the content that the edited table at `path` had when tgo wrote it, or None.

    It comes from the archive beside `path` or, without one, by dropping the columns that are not
    in `columns` and any appended rows. Either way its SHA-256 must equal `checksum`.
    """
    if (archive_path := path.with_name(TABLE_COPIES)).exists():
        with zipfile.ZipFile(archive_path) as archive:
            content = archive.read(path.name)
        return content if hashlib.sha256(content).hexdigest() == checksum else None
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = list(csv.reader(file))
    header = rows[0] if rows else []
    column_indices = [header.index(name) for name in columns if name in header]
    lines, content_hash = [], hashlib.sha256()
    for row in rows:
        cells = [row[index] for index in column_indices if index < len(row)]
        csv.writer(line := io.StringIO(), lineterminator="\n").writerow(cells)
        lines.append(line.getvalue().encode())
        content_hash.update(lines[-1])
        if content_hash.hexdigest() == checksum:
            return b"".join(lines)
    return None
