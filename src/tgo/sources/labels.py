"""From labels as users give them to positions in a list of classes."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tgo.formats.manifest import UNLABELLED


def unlabelled_marks(labels: Collection[Any]) -> set[Any]:
    """−1 and −100 mean "no label", unless −1 is a class beside +1 alone or beside −2."""
    spelled = {str(label).removeprefix("+"): label for label in labels if label is not None}
    is_class = spelled.keys() - {"-100"} == {"-1", "1"} or "-2" in spelled
    return {
        spelled[mark] for mark in (("-100",) if is_class else ("-1", "-100")) if mark in spelled
    }


def encode(labels: Sequence[Any] | np.ndarray) -> tuple[list[str], np.ndarray]:
    """The sorted classes, and each label's position among them or UNLABELLED."""
    values = labels.tolist() if isinstance(labels, np.ndarray) else labels
    distinct = set(values)
    classes = sorted(distinct - {None} - unlabelled_marks(distinct))
    positions = {label: position for position, label in enumerate(classes)}
    codes = np.array([positions.get(label, UNLABELLED) for label in values], np.int64)
    return [str(label) for label in classes], codes
