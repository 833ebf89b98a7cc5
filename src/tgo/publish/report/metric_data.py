"""Every metric's grid, with its meaning and the reasons for what is missing."""

import numpy as np
import pandas as pd

from tgo.publish.report.charts import layer_axis, over_classes, time_axis
from tgo.publish.report.page import Json, numbers
from tgo.publish.view import View

NO_ROW = {
    "tokens": "this layer has one vector per image, and no tokens",
    "step": "this layer is no transformer block",
    "model": "it is not measured for this layer",
}


def metric_data(view: View) -> dict[str, Json]:
    return {name: _metric(part, name) for part in view.parts for name in part.grids}


def _metric(view: View, name: str) -> Json:
    info, rows = view.info(name), view.rows_of(name)
    notes = rows.note.fillna(NO_ROW.get(info.shape, "it was not measured here"))
    which, distinct = pd.factorize(notes)
    found = {
        "label": view.label(name),
        "about": info.about,
        "better": info.better,
        "reference": info.reference,
        "layers": layer_axis(view),
        "times": time_axis(view),
        "ordered": view.manifest.ordered,
        "main": view.main if name not in view.metrics else view.usual_layer(name),
        "notes": distinct.tolist(),
        "note": which.reshape(len(view.times), -1).tolist(),
    } | {field: numbers(values) for field, values in vars(view.grids[name]).items()}
    if (curve := view.sample_curves.get(name)) is not None:
        sizes = np.bincount(view.labels[view.labels >= 0])
        found["sampleSize"] = {
            "x": numbers(curve.per_class * len(sizes)),
            "value": numbers(curve.value),
            "settled": view.has_settled(name),
        }
    if info.matrix == "layers":
        found["matrix"] = numbers(view.results.matrix(name))
    if len(view.classes) > 2 and (view.last_classes.metric == name).any():
        found["byClass"] = over_classes(view, name)
    return found
