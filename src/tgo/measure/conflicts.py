"""Label conflicts: the same sample under two or more labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tgo.errors import listing
from tgo.formats.results import CONFLICT_COUNTS, CONFLICT_ROWS


class Duplicate(NamedTuple):
    """A copy or its original."""

    set_name: str  # of the table of images that lists it
    id: str
    full_id: str  # unique over all sets
    label: str | None


Conflict = Sequence[Duplicate]  # an original, and then its copies


def find_conflicts(duplicates: Mapping[Duplicate, Sequence[Duplicate]]) -> list[Conflict]:
    """`duplicates` has each original's copies. Return those that have more than one label."""
    labeled = (
        [member for member in (original, *copies) if member.label is not None]
        for original, copies in duplicates.items()
    )
    return [members for members in labeled if len({member.label for member in members}) > 1]


def flag_conflicts(
    table: pd.DataFrame, conflicts: Sequence[Conflict], set_name: str
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Mark the members of `conflicts` in one set's table of images as suspects.

    Returns:
        The table, and the arrays that tell the answers of the conflicts, if there are any.
    """
    conflicts = [c for c in conflicts if any(member.set_name == set_name for member in c)]
    if not conflicts:
        return table, {}
    note_by_id = {
        member.id: "label conflict: also labeled "
        + listing(dict.fromkeys(m.label for m in conflict if m.label != member.label), 3)
        for conflict in conflicts
        for member in conflict
        if member.set_name == set_name
    }
    conflict_notes = table.id.map(note_by_id).astype("str")
    conflict_mask = conflict_notes.notna()
    notes = (table.note + "; " + conflict_notes).str.removeprefix("; ").fillna(table.note)
    # Whichever label is right, all members with another one are wrong.
    min_wrong_count = sum(len(c) - max(Counter(m.label for m in c).values()) for c in conflicts)
    arrays = {
        CONFLICT_ROWS: np.flatnonzero(conflict_mask),
        CONFLICT_COUNTS: np.array([sum(map(len, conflicts)), min_wrong_count]),
    }
    return table.assign(suspect=table.suspect | conflict_mask, note=notes), arrays
