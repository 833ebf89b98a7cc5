"""The row per image, and the classes that are most often taken for each other."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from tgo.formats.manifest import UNLABELLED
from tgo.formats.results import TABLES
from tgo.geometry.cloud import Cloud
from tgo.geometry.doubt import judge_labels
from tgo.geometry.estimate import Undefined
from tgo.geometry.space import VOTERS, Space
from tgo.label_checks import find_quantity_correlation
from tgo.measure.plan import Labelled, Plan

SUSPECT_ABOVE = 0.5  # more likely wrong than right
MOST_CONFUSIONS = 1000
FROM_NOTES = {"margin": "margin", "label_doubt": "doubt", "outlier": "outlier"}


def predictions(cloud: Cloud, labelled: Labelled, in_full: bool) -> dict[str, np.ndarray]:
    """The first pass's notes on every image, from the probe that it has fitted anyway."""
    notes = {"predicted": np.full(len(labelled.rows), UNLABELLED, np.int16)}
    with suppress(Undefined):
        if cloud.sample.classes > 1 and cloud.norms.any():
            tested = np.flatnonzero(labelled.rows)[cloud.probe.tested]
            notes["predicted"][tested] = cloud.probe.guesses
            for name, values in judge_labels(cloud)._asdict().items() if in_full else ():
                notes[name] = np.full(len(labelled.rows), np.nan)
                notes[name][tested] = values
    return notes


def outlier_scores(space: Space) -> np.ndarray:
    """The mean distance to the 20 nearest images, over the median of that: about 1 for most."""
    distances = np.sqrt(np.maximum(space.graph.squares[:, :VOTERS], 0))
    if not distances.size or not (usual := np.median(distances.mean(axis=1))):
        return np.full(space.size, np.nan)
    return np.asarray(distances.mean(axis=1) / usual)


def image_table(
    plan: Plan,
    set_: str,
    labelled: Labelled,
    predicted: Sequence[np.ndarray],
    notes: Mapping[str, np.ndarray],
    layer: int,
    is_above_chance: bool,
) -> pd.DataFrame:
    """`predicted` is checkpoint by checkpoint, each layers × images. `notes` are of `layer`.

    Labels get no doubt unless that layer's probe `is_above_chance`, and they look like classes.
    """
    names, images = np.array([*labelled.classes, None], object), plan.images[set_]
    table = pd.DataFrame({"id": images.ids, "label": names[labelled.codes]})
    if predicted:
        was_tested = predicted[-1][layer] != UNLABELLED
        over_time = np.array([each[layer] == labelled.codes for each in predicted]) & was_tested
        over_depth = (predicted[-1] == labelled.codes) & was_tested
        table["predicted"] = names[predicted[-1][layer]]
        if plan.features.manifest.ordered:
            table["learned_layer"] = np.array([*plan.layers, None], object)[_right_from(over_depth)]
        if len(predicted) > 1:
            times = [
                t.step if t.epoch is None else t.epoch for t in plan.features.manifest.checkpoints
            ]
            table["learned_epoch"] = np.append(times, np.nan)[_right_from(over_time)]
            forgotten = (over_time[:-1] & ~over_time[1:]).sum(axis=0)
            table["forgotten"] = np.where(was_tested, forgotten, np.nan)
    table = table.assign(**{c: notes.get(n, np.nan) for c, n in FROM_NOTES.items()})
    if predicted and (not is_above_chance or find_quantity_correlation(table) is not None):
        table["label_doubt"] = np.nan
    table["note"] = np.where(labelled.codes == UNLABELLED, "no label", "")
    if predicted:
        untested = (table.note == "") & table.predicted.isna()
        table.loc[untested, "note"] = "not tested by the probe"
    copies = pd.DataFrame(
        {
            "id": list(images.copies),
            "copy_of": list(images.copies.values()),
            "note": "a copy, not measured",
        }
    ).assign(label=images.labels_of_copies(labelled.name))
    table = pd.concat([table, copies], ignore_index=True) if len(copies) else table
    table = table.iloc[images.order()].reset_index(drop=True).reindex(columns=TABLES["images"])
    text = dict.fromkeys(("id", "label", "predicted", "learned_layer", "copy_of", "note"), "str")
    return table.assign(suspect=table.label_doubt > SUSPECT_ABOVE).astype(text)


def confusions(images: pd.DataFrame) -> pd.DataFrame:
    """The pairs by the share of a class that is taken for the other, the largest first."""
    tested = images.dropna(subset="predicted")
    wrong = tested[tested.label != tested.predicted]
    pairs = wrong.groupby(["label", "predicted"]).size().reset_index(name="count")
    pairs["share"] = pairs["count"] / tested.label.value_counts().reindex(pairs.label).to_numpy()
    ranked = pairs.sort_values(["share", "count"], ascending=False, kind="stable")
    return ranked.head(MOST_CONFUSIONS).reset_index(drop=True)


def _right_from(correct: np.ndarray) -> np.ndarray:
    """For each column, the first row from which all are True; past the end if the last is not."""
    return np.asarray(len(correct) - np.cumprod(correct[::-1], axis=0).sum(axis=0))
