"""What is kept of an estimate: a row of the table, with its interval worked out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tgo.errors import TgoError
from tgo.geometry.estimate import Estimate, PerClass, Undefined


class Row(NamedTuple):
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    chance: float = np.nan
    n: int = 0
    note: str = ""


class Outcome(NamedTuple):
    row: Row
    per_class: dict[str, np.ndarray] | None = None
    matrix: np.ndarray | None = None
    influence: np.ndarray | None = None  # of each row, where the value has an interval


def outcome_of(compute: Callable[[], Any], name: str, size: int, uncertainty: bool) -> Outcome:
    try:
        result = compute()
    except Undefined as reason:
        return Outcome(Row(n=size, note=str(reason)))
    estimate = result if isinstance(result, Estimate) else Estimate(_number(result, name))
    if not np.isfinite(estimate.value):
        return Outcome(Row(n=size, note="the result is not a finite number"))
    notes = [estimate.note] if estimate.note else []

    def optional(compute: Callable[[], Any] | None, what: str, default: Any) -> Any:
        try:
            return compute() if compute and uncertainty else default
        except Undefined as reason:
            notes.append(f"no {what}: {reason}")
            return default

    low, high = optional(estimate.interval, "interval", (np.nan, np.nan))
    chance = optional(estimate.chance, "chance level", np.nan)
    row = Row(estimate.value, low, high, chance, estimate.n or size, "; ".join(notes))
    per_class = _columns(estimate.per_class, uncertainty) if estimate.per_class else None
    influence = estimate.influence() if estimate.influence and np.isfinite(low) else None
    return Outcome(row, per_class, estimate.matrix, influence)


def _number(result: Any, name: str) -> float:
    try:
        return float(result)
    except TypeError, ValueError:
        raise TgoError(
            f"The metric {name} returned {type(result).__name__}, but should return one "
            "number or an Estimate."
        ) from None


def _columns(per_class: PerClass, uncertainty: bool) -> dict[str, np.ndarray]:
    missing = np.full(len(per_class.values), np.nan)
    low, high = per_class.bounds() if per_class.bounds and uncertainty else (missing, missing)
    return {
        "value": per_class.values,
        "low": low,
        "high": high,
        "n": per_class.n,
        "note": per_class.notes,
    }
