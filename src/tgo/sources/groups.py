"""Finds the column that names each sample's group: its patient, clip or other source."""

import re
from collections.abc import Callable, Container, Iterable, Sequence
from pathlib import Path

from tgo.console import say
from tgo.errors import TgoError, listing
from tgo.sources import text

AUTO, NO_GROUPS = "auto", "none"
GROUP_WORDS = "patient|subject|video|clip|lesion|group"
GROUP_PATTERN = re.compile(rf"(id)?({GROUP_WORDS})(ids?)?|groups")
OPTIONS = "--group-column or data.group_column"


class MissingGroupColumnError(TgoError):
    """A source lacks the group column that was requested by name."""


def find_group_column(
    names: Sequence[str], requested: str, path: Path, array_names: Container[str] = ()
) -> str | None:
    """Return the one of `names` that holds the groups, or None if there are no groups.

    Args:
        names: The columns of `path`, without those of the images, labels and splits.
        requested: A column's name, `AUTO` or `NO_GROUPS`.
        array_names: Those of `names` that may be plurals. In a table, `lesions` is a count.
    """
    if requested == NO_GROUPS:
        return None
    if requested != AUTO:
        if (index := text.find_column(list(names), (text.spelled(requested),))) is None:
            raise MissingGroupColumnError(
                f"{path} has no group column {requested!r}. Besides images and labels, it has "
                f"{listing(names) or 'no column'}."
            )
        return names[index]
    candidates = [
        name
        for name in names
        if GROUP_PATTERN.fullmatch(
            text.spelled(name).removesuffix("s" if name in array_names else "")
        )
    ]
    if len(candidates) > 1:
        raise TgoError(
            f"{path} has several columns that may name groups: {listing(candidates)}. Set "
            f"{OPTIONS} to the one with the largest groups, or to {NO_GROUPS}."
        )
    return candidates[0] if candidates else None


def parse_group_names(cells: Iterable[str], path: Path) -> list[str]:
    """Return each cell's group name. A missing value, such as NA, becomes ""."""
    names = ["" if _is_missing(cell) else text.spell_label(cell) for cell in cells]
    text.refuse_mixed_case(set(names), path, "group names")
    return names


def describe_groups(column_name: str, group_names: Sequence[str]) -> str:
    """Return the line that tells the user which groups are in use."""
    group_count, ungrouped_count = len(set(group_names) - {""}), list(group_names).count("")
    ungrouped = f"; {ungrouped_count:,} samples have no group" if ungrouped_count else ""
    return (
        f"Groups: {group_count:,} by {column_name}, each held out whole{ungrouped}. "
        f"Set {OPTIONS} to {NO_GROUPS} to ignore them."
    )


def read_with_optional_groups[T](read_fn: Callable[[str], T], requested: str, set_name: str) -> T:
    """Call `read_fn` with the group column, for a further set, which need not have that column."""
    try:
        return read_fn(requested)
    except MissingGroupColumnError:
        say(f"The set {set_name} has no column {requested}, so its samples count as independent.")
        return read_fn(NO_GROUPS)


def _is_missing(cell: str) -> bool:
    """#N/A is a spreadsheet's missing value, but #12 is a name."""
    return bool(text.MISSING.fullmatch(cell)) and not re.match(r"#\w*\d\w*$", cell)
