"""What the readers of tables and lists share."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from tgo.errors import TgoError, listing
from tgo.sources.found import clean as clean

SEPARATORS = ",;\t|"
LABEL_NAMES = ("label", "labels", "class", "classname", "classes", "category", "target", "wnid")
WHOLE = re.compile(r"0|[+-]?[1-9]\d{0,17}")
MISSING = re.compile(r"nan|n/?a|null|none|-|\?|#.*", re.IGNORECASE)

Rows = list[tuple[int, list[str]]]  # each with its line number


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise TgoError(f"{path} is not UTF-8 text. Save it again as UTF-8 (CSV UTF-8).") from None


def readings(text: str, path: Path, separators: str = SEPARATORS) -> Iterator[Rows]:
    """The rows that are not empty, under each separator in turn."""
    for separator in separators:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [clean(cell) for cell in row]) for row in reader]
        except csv.Error as error:
            raise TgoError(
                f"{path}, line {reader.line_num}: {error}. Is a quote left open?"
            ) from None
        yield [(line, cells) for line, cells in rows if any(cells)]


def find_column(cells: list[str], names: tuple[str, ...]) -> int | None:
    """The column with the earliest of `names`, whatever its case and spacing."""
    plain = [spelled(cell) for cell in cells]
    return next((plain.index(name) for name in names if name in plain), None)


def spelled(name: str) -> str:
    return re.sub(r"[\s_.\-#]", "", name).casefold()


def spell_number(name: str) -> str:
    """1.0 and 1.000e+00 are how tables write the class 1."""
    if re.fullmatch(r"-?\d+\.\d+(e[+-]?\d\d?)?", name) and float(name).is_integer():
        return str(int(float(name)))
    return name


def spell_label(name: str) -> str:
    """A no-break space, as pasted from a page, would part a class in two that look the same."""
    return spell_number(re.sub("[\u00a0\u202f]", " ", name))


def cell_at(row: tuple[int, list[str]], column: int, what: str, path: Path) -> str:
    line, cells = row
    if column >= len(cells) or not cells[column]:
        raise TgoError(f"{path}, line {line}: the {what} is missing.")
    return cells[column]


def refuse_missing_marks(labels: list[str], path: Path) -> None:
    """Beside names, "none" may be a class. Beside numbers it is not."""
    beside_numbers = any(map(WHOLE.fullmatch, set(labels)))
    for row, name in enumerate(labels):
        if MISSING.fullmatch(name) and (beside_numbers or name.casefold() == "nan"):
            raise TgoError(
                f"{path}: label number {row + 1} is {name!r}, which marks a missing value. "
                "Write -1 for an image without a label."
            )


def refuse_mixed_case(labels: set[str], path: Path, noun: str = "labels") -> None:
    spellings: dict[str, list[str]] = {}
    for label in sorted(labels):
        spellings.setdefault(label.casefold(), []).append(label)
    if mixed := [" / ".join(group) for group in spellings.values() if len(group) > 1]:
        raise TgoError(
            f"{path} has {noun} that differ only in letter case: {listing(mixed)}. Spell them "
            "alike if they mean the same, or give them different names."
        )
