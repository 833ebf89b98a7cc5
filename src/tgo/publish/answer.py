"""The record of one answer, and the wording that all answers share."""

import numpy as np

from tgo.formats.manifest import Record
from tgo.publish.view import View, number

QUESTIONS = {
    "group_leakage": "Do similar samples inflate the accuracy?",
    "best_layer": "Which layer is best?",
    "earliest_layer": "Which is the earliest layer that is as good?",
    "separated": "When did the classes separate?",
    "more_training": "Did more training still help?",
    "hardest_classes": "Which classes are hardest, and what are they taken for?",
    "wrong_labels": "How many labels are wrong?",
    "suspects": "How many labels should be checked first?",
}


class Answer(Record):
    id: str
    question: str
    sentence: str
    value: float | None
    low: float | None
    high: float | None
    at: str | float | None = None  # the layer, time or class that it names
    set: str
    labelling: str


def make_answer(
    view: View,
    answer_id: str,
    sentence: str,
    value: float = np.nan,
    low: float = np.nan,
    high: float = np.nan,
    at: str | float | None = None,
) -> Answer:
    """Without a `value`, the answer is null and `sentence` gives the reason."""
    return Answer(
        id=answer_id,
        question=QUESTIONS[answer_id],
        sentence=sentence,
        value=number(value),
        low=number(low),
        high=number(high),
        at=at,
        set=view.manifest.sets[0],
        labelling=next(iter(view.manifest.labellings)),
    )


def format_metric_name(view: View, metric: str) -> str:
    """Return the metric's label for use within a sentence."""
    label = view.label(metric)
    balanced = "balanced " if view.is_balanced(metric) else ""
    return balanced + (label.lower() if label[1:].islower() and "Fisher" not in label else label)


def format_estimate(value: float, low: float, high: float) -> str:
    return f"{value:.3g}" + (f" ({low:.3g} to {high:.3g})" if np.isfinite(low) else "")
