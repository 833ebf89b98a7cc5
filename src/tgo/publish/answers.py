"""Plain answers to a researcher's own questions, each with its number and interval."""

from collections.abc import Iterator

import numpy as np

from tgo.formats.results import Results
from tgo.publish import label_answers
from tgo.publish.answer import Answer, format_estimate, format_metric_name, make_answer
from tgo.publish.layer_answers import iter_layer_answers
from tgo.publish.quantity import Quantity
from tgo.publish.ranking import UNRANKABLE_REASONS
from tgo.publish.view import View

MOST_OF_THE_GAIN = 0.9
LATE = 0.75  # share of the run after which training is asked whether it still helped


def answer_all(results: Results) -> list[Answer]:
    """For every set and labelling."""
    manifest = results.manifest
    views = (View(results.select(s, name)) for s in manifest.sets for name in manifest.labellings)
    return [answer for view in views for answer in answer_one(view)]


def answer_one(view: View) -> Iterator[Answer]:
    """An answer that casts doubt on the others comes first."""
    if (metric := view.results.ranked_by) is None:
        return
    has_predictions = view.results.images.predicted.notna().any()
    leakage = label_answers.answer_group_leakage(view) if has_predictions else None
    quantity = label_answers.answer_quantity_labels(view) if has_predictions else None
    if leakage and leakage.value is not None:
        yield leakage
    if quantity:
        yield quantity
    yield from iter_layer_answers(view, metric)
    if (
        view.has_timeline
        and metric not in UNRANKABLE_REASONS
        and view.classes
        and np.isfinite(view.grids[metric].low[:, view.main]).all()
    ):
        curve = [view.quantities(metric, row)[view.main] for row in range(len(view.times))]
        curve = [point * (-1 if view.info(metric).better == "lower" else 1) for point in curve]
        yield _when(view, metric, curve)
        yield _more_training(view, metric, curve)
    if has_predictions and not quantity:
        yield label_answers.answer_hardest_classes(view)
        yield from label_answers.iter_wrong_label_answers(view)
    if leakage and leakage.value is None:
        yield leakage


def as_text(answers: list[Answer]) -> str:
    """A line each, under a heading for each set and labelling where there are several."""
    lines, several = (
        [],
        [k for k in ("set", "labelling") if len({getattr(a, k) for a in answers}) > 1],
    )
    for answer in answers:
        heading = ", ".join(f"{key} {getattr(answer, key)}" for key in several)
        heading = heading[:1].upper() + heading[1:]
        if several and f"{heading}:" not in lines:
            lines.append(f"{heading}:")
        lines.append(("  " if several else "") + answer.sentence)
    return "\n".join(lines)


def _when(view: View, metric: str, curve: list[Quantity]) -> Answer:
    """The first checkpoint with nine tenths of the gain, and those that could be it."""
    first, last = curve[0], curve[-1]
    path = (
        f"in {view.layers[view.main]}, {format_metric_name(view, metric)} went from "
        f"{abs(first.value):.3g} at {view.when(0)} to {abs(last.value):.3g} at {view.when(-1)}"
    )
    low, high = (last - first).bounds()
    if low <= 0:
        outcome = "drew together" if high < 0 else "did not clearly separate further"
        sentence = f"The classes {outcome}: {path}. It {_moved(last - first)}."
        return make_answer(view, "separated", sentence)
    target = first * (1 - MOST_OF_THE_GAIN) + last * MOST_OF_THE_GAIN
    ahead = np.array([((point - target).value, *(point - target).bounds()) for point in curve]) >= 0
    ahead[0], ahead[-1] = False, True
    at, latest, earliest = ahead.argmax(axis=0)
    span = (
        ""
        if earliest == latest
        else f" (between {view.times[earliest]:g} and {view.times[latest]:g})"
    )
    sentence = f"Nine tenths of the separation came by {view.when(at)}{span}: {path}."
    return make_answer(
        view,
        "separated",
        sentence,
        view.times[at],
        view.times[earliest],
        view.times[latest],
        float(view.times[at]),
    )


def _more_training(view: View, metric: str, curve: list[Quantity]) -> Answer:
    times, name = view.times, format_metric_name(view, metric)
    since = int(np.flatnonzero(times <= times[0] + LATE * (times[-1] - times[0]))[-1])
    peak = int(np.argmax([point.value for point in curve[:-1]]))
    change = curve[-1] - curve[since]
    if (since_peak := (curve[-1] - curve[peak]).among(len(curve) - 1)).bounds()[1] < 0:
        since, change = peak, since_peak
    low, high = change.bounds()
    verdict = "still helped" if low > 0 else "did harm" if high < 0 else "made no clear difference"
    sentence = f"Training beyond {view.when(since)} {verdict}: {name} {_moved(change)}."
    return make_answer(
        view,
        "more_training",
        sentence,
        change.value,
        low,
        high,
        float(times[since]),
    )


def _moved(change: Quantity) -> str:
    verb, size = ("gained", change) if change.value >= 0 else ("lost", change * -1)
    return f"{verb} {format_estimate(size.value, *size.bounds())}"
