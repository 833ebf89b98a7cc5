"""The answers that rest on the probe's prediction for each image."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from tgo.formats.manifest import HELD_OUT, TRAIN
from tgo.formats.results import (
    CONFLICT_COUNTS,
    CONFLICT_ROWS,
    GROUP_LEAKAGE,
    GROUP_LEAKAGE_LAYER,
    GROUP_LEAKAGE_SET,
    GROUPS,
    PROBE,
)
from tgo.label_checks import bound_wrong_label_count, find_quantity_correlation
from tgo.publish.answer import Answer, format_estimate, make_answer
from tgo.publish.ranking import has_too_few_groups
from tgo.publish.view import View

HARDEST_CLASS_COUNT = 3
# Of the labels: how far the upper bound may exceed an estimate that is stated.
MAX_WRONG_LABEL_RANGE = 0.1


def answer_group_leakage(view: View) -> Answer | None:
    """Return None if the run neither declares groups nor was searched for them."""
    arrays, layer = view.results.arrays, view.layers[view.main]
    if GROUPS in arrays:
        sentence = f"Each of the {len(np.unique(arrays[GROUPS])):,} groups is held out whole."
        return make_answer(view, "group_leakage", sentence)
    if GROUP_LEAKAGE not in arrays:
        return None
    if not len(arrays[GROUP_LEAKAGE]):
        sentence = "No clusters of similar images were found to inflate the accuracy."
        return make_answer(view, "group_leakage", sentence)
    accuracy, grouped_accuracy, low, high, cluster_count, sample_count = arrays[GROUP_LEAKAGE]
    layer = str(arrays[GROUP_LEAKAGE_LAYER][0]) if GROUP_LEAKAGE_LAYER in arrays else layer
    origin = f" of the set {arrays[GROUP_LEAKAGE_SET][0]}" if GROUP_LEAKAGE_SET in arrays else ""
    sentence = (
        f"The accuracies may be inflated: {sample_count:,.0f} images{origin} lie in "
        f"{cluster_count:,.0f} tight clusters. In {layer}, probe accuracy{origin} is "
        f"{accuracy:.3g} with random folds, and "
        f"{format_estimate(grouped_accuracy, low, high)} with each cluster held out whole. If "
        "images share a patient, clip or other source, give groups=, --group-column or "
        "data.group_column."
    )
    return make_answer(view, "group_leakage", sentence, grouped_accuracy, low, high, layer)


def answer_quantity_labels(view: View) -> Answer | None:
    """Return the null answer on wrong labels if the labels look like a quantity."""
    if (correlation := find_quantity_correlation(view.results.images)) is None:
        return None
    sentence = (
        f"The labels look like a quantity, not {len(view.classes):,} classes: the probe's errors "
        f"fall on neighboring values (rank correlation {correlation:.2f}). Accuracies understate "
        "what the features hold, and no label is called wrong. Bin the values into a few ranges."
    )
    return make_answer(view, "wrong_labels", sentence + _describe_conflicts(view))


def answer_hardest_classes(view: View) -> Answer:
    rows = view.last_classes[view.last_classes.metric == PROBE].dropna(subset="value")
    layer = view.layers[view.main]
    if (rows.value == 1).all():
        return make_answer(
            view, "hardest_classes", f"In {layer}, the probe gets every image right.", 1
        )
    if not _is_probe_above_chance(view):
        sentence = f"In {layer}, no class is hardest: the probe is not clearly above chance."
        return make_answer(view, "hardest_classes", sentence)
    images = view.results.images.dropna(subset="predicted")
    if not _has_unequal_recalls(images, _get_group_ids(view)):
        sentence = f"In {layer}, the classes do not differ significantly in recall."
        return make_answer(view, "hardest_classes", sentence)
    hardest = rows[rows.value < 1].sort_values("value", kind="stable")
    hardest, parts = hardest.head(min(HARDEST_CLASS_COUNT, len(rows) - 1)), []
    for row in hardest.to_dict("records"):
        errors = images.predicted[
            (images.label == row["class"]) & (images.predicted != row["class"])
        ]
        confusions = errors.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        parts.append(
            f"“{row['class']}”, with {format_estimate(row['value'], row['low'], row['high'])} "
            f"right and {confusions.iloc[0]} of {row['n']} taken for “{confusions.index[0]}”"
        )
    worst, subject = hardest.iloc[0], "classes are" if parts[1:] else "class is"
    sentence = f"In {layer}, the hardest {subject} {'; '.join(parts)}."
    return make_answer(
        view, "hardest_classes", sentence, worst.value, worst.low, worst.high, worst["class"]
    )


def iter_wrong_label_answers(view: View) -> Iterator[Answer]:
    """Yield the estimated number of wrong labels, and then the number of suspects."""
    layer, images, arrays = view.layers[view.main], view.results.images, view.results.arrays
    conflict_index = images.index[arrays.get(CONFLICT_ROWS, [])]
    judged = images.drop(conflict_index).dropna(subset=["label_doubt", "predicted"])
    is_judged = not judged.empty and _is_probe_above_chance(view)
    if is_judged:
        yield _estimate_wrong_labels(view, judged)
    else:
        subject = "Apart from label conflicts, the" if len(conflict_index) else "The"
        sentence = (
            f"{subject} labels cannot be judged: in {layer}, the probe is not clearly above chance."
        )
        yield make_answer(view, "wrong_labels", sentence + _describe_conflicts(view))
    if is_judged or len(conflict_index):
        doubtful_count, conflict_count = int(judged.suspect.sum()), len(conflict_index)
        suspect_count = doubtful_count + conflict_count
        subject = "label is a suspect" if suspect_count == 1 else "labels are suspects"
        reasons = "more likely wrong than right"
        if conflict_count:
            reasons = f"{conflict_count:,} in label conflicts, and {doubtful_count:,} {reasons}"
        yield make_answer(
            view, "suspects", f"{suspect_count:,} {subject}: {reasons}.", suspect_count
        )


def _estimate_wrong_labels(view: View, judged: pd.DataFrame) -> Answer:
    """`judged` has the images that the probe tested, without those in label conflicts."""
    layer, group_ids = view.layers[view.main], _get_group_ids(view)
    high = bound_wrong_label_count(judged, None if group_ids is None else group_ids[judged.index])
    count = float(min(round(judged.label_doubt.sum()), high))
    is_informative = high - count <= MAX_WRONG_LABEL_RANGE * len(judged)
    conflict_count, low = view.results.arrays.get(CONFLICT_COUNTS, (0, 0))
    count, high = count + low, high + conflict_count
    scope = f"Of the {len(judged) + conflict_count:,} labels that were tested"
    details = _describe_conflicts(view) + _describe_coverage(view)
    if not is_informative:
        sentence = (
            f"{scope}, between {low:,.0f} and {high:,.0f} are wrong. A closer estimate needs more "
            "images"
        )
        has_errors = (judged.label != judged.predicted).any()
        sentence += (
            f", or a layer that separates the classes better than {layer}." if has_errors else "."
        )
        return make_answer(view, "wrong_labels", sentence + details)
    sentence = (
        f"{scope} in {layer}, about {count:,.0f} {'is' if count == 1 else 'are'} wrong "
        f"({low:,.0f} to {high:,.0f})."
    )
    return make_answer(view, "wrong_labels", sentence + details, count, low, high)


def _describe_conflicts(view: View) -> str:
    """Return a sentence with a leading space, or "" if there are no label conflicts."""
    if (counts := view.results.arrays.get(CONFLICT_COUNTS)) is None:
        return ""
    return (
        f" {counts[0]:,} images are in label conflicts, in which one image has several labels: "
        f"at least {counts[1]:,} of them {'is' if counts[1] == 1 else 'are'} mislabeled."
    )


def _describe_coverage(view: View) -> str:
    """Return a sentence with a leading space, or "" if every image of the source was drawn."""
    set_name, sampling, parts = view.manifest.sets[0], view.manifest.sampling, []
    if (sample := sampling.get(set_name)) and sample.drawn_count < sample.available_count:
        parts.append(f"{sample.available_count - sample.drawn_count:,} images outside the sample")
    if set_name == HELD_OUT and (train := sampling.get(TRAIN)):
        parts.append(f"the {train.available_count:,} training images")
    return f" This does not cover {' or '.join(parts)}." if parts else ""


def _is_probe_above_chance(view: View) -> bool:
    """A run that asked for no intervals counts as above chance."""
    grid = view.grids[PROBE]
    is_at_chance = grid.low[-1, view.main] <= grid.chance[-1, view.main]
    return not (is_at_chance or has_too_few_groups(view, PROBE))


def _get_group_ids(view: View) -> pd.Series | None:
    """Return the measured images' groups, with the index of the table of images."""
    if (group_ids := view.results.arrays.get(GROUPS)) is None:
        return None
    images = view.results.images
    return pd.Series(group_ids, images.index[images.copy_of.isna()])


def _has_unequal_recalls(images: pd.DataFrame, group_ids: pd.Series | None) -> bool:
    """Pearson's test of equal recalls, at 5%. With groups, each group's recall is one sample."""
    correct = (images.label == images.predicted).astype(float)
    units = images.index if group_ids is None else group_ids[images.index]
    recalls = correct.groupby([images.label, units]).mean()
    by_class = recalls.groupby(level=0).agg(["mean", "size"])
    if len(by_class) < 2 or not (variance := recalls.var()):
        return False
    statistic = by_class["size"] @ (by_class["mean"] - recalls.mean()) ** 2 / variance
    return bool(chdtrc(len(by_class) - 1, statistic) < 0.05)
