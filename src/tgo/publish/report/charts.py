"""Line charts whose content is fixed when the page is written."""

from collections.abc import Sequence

import numpy as np

from tgo.publish.findings.evidence import Shown
from tgo.publish.report.page import Json, numbers
from tgo.publish.view import View


def time_axis(view: View) -> Json:
    return {"label": view.time_label, "values": view.times.tolist()}


def layer_axis(view: View) -> Json:
    return {"label": "Layer", "values": list(range(len(view.layers))), "names": view.layers}


def over_time(view: View, metric: str, layer: int, name: str) -> Json:
    return _series(view, metric, np.s_[:, layer], view.times, name)


def over_layers(view: View, metric: str, name: str) -> Json:
    series = _series(view, metric, np.s_[-1], np.arange(len(view.layers)), name)
    return series | {"loose": not view.manifest.ordered}


def chart(title: str, axis: Json, series: Sequence[Json]) -> Json:
    return {"title": title, "axis": axis, "series": [own for own in series if own["value"]]}


def over_classes(view: View, metric: str) -> Json:
    rows = view.last_classes[view.last_classes.metric == metric].dropna(subset="value")
    rows, places = rows.sort_values("value", kind="stable"), list(range(len(rows)))
    series = {field: numbers(rows[field]) for field in ("value", "low", "high")}
    axis = {"label": "Class", "values": places, "names": rows["class"].tolist()}
    title = f"{view.label(metric)} by class, {view.layers[view.main]}"
    return chart(title, axis, [series | {"name": view.label(metric), "x": places, "loose": True}])


def of_evidence(view: View, shown: Shown) -> Json:
    """Exactly what a rule read, with the points, span and threshold that it used."""
    if isinstance(shown.curves, str):
        return over_classes(view, shown.curves)
    first, series = shown.curves[0], []
    for curve in shown.curves:
        low, high = curve.bounds or np.transpose([point.bounds() for point in curve.points])
        fields = {"value": curve.values, "low": low, "high": high}
        series.append(
            {"name": curve.label, "x": curve.x.tolist()}
            | {k: numbers(v) for k, v in fields.items()}
        )
    places = {point.at: x for point, x in zip(first.points, first.x.tolist(), strict=True)}
    drawn = chart(first.label, layer_axis(view) if first.by_depth else time_axis(view), series)
    return drawn | {
        "marks": [[places[point.at], point.value] for point in shown.used],
        "span": shown.span,
        "level": shown.level,
    }


def _series(view: View, metric: str, cut: object, x: np.ndarray, name: str) -> Json:
    fields = {field: numbers(values[cut]) for field, values in vars(view.grids[metric]).items()}
    return {"name": name, "x": x.tolist(), "reference": view.info(metric).reference} | fields
