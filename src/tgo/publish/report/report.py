"""report.html: the answers, then classes, images, reasons, the paper's claims and all metrics."""

from itertools import product
from pathlib import Path

import numpy as np

from tgo.formats.results import Results
from tgo.publish import together
from tgo.publish.answer import Answer
from tgo.publish.answers import answer_one
from tgo.publish.findings.claims import QUESTIONS, judge_claims
from tgo.publish.ranking import rank_layers
from tgo.publish.report import charts, methods
from tgo.publish.report.image_data import Sheet, image_data
from tgo.publish.report.metric_data import metric_data
from tgo.publish.report.page import Json, numbers, write_page
from tgo.publish.report.why import why_data
from tgo.publish.view import View

CLOSEST_PAIRS = 5


def write_report(results: Results, path: Path, pictures: bool = True) -> None:
    manifest, views = results.manifest, {}
    for set_, labelling in product(manifest.sets, manifest.labellings):
        name = ", ".join(f"{key} {value}" for key, value in manifest.keys(set_, labelling).items())
        views[name] = View(results.select(set_, labelling))
    views = {name: own for n, (name, own) in enumerate(views.items()) if own.grids or not n}
    view, sheet = next(iter(views.values())), Sheet(results, pictures)
    answers = {name: list(answer_one(own)) for name, own in views.items()}
    findings = judge_claims(view) if view.classes else []
    data = {
        "views": [_view_data(name, own, sheet, view, len(views)) for name, own in views.items()],
        "lead": _lead(views, next(iter(answers.values()))),
        "sheet": sheet.data(),
        "why": why_data(view, pictures),
        "claims": [[charts.of_evidence(view, s) for s in f.shown] for f in findings],
    }
    write_page(
        path,
        "report.html",
        view=view,
        data=data,
        answers=answers,
        rankings={name: rank_layers(own) for name, own in views.items() if own.layers[1:]},
        findings=findings,
        questions=QUESTIONS,
        moving=(moving := together.moving_together(view)),
        moving_in_words=together.in_words(moving),
        methods=methods.methods(view),
        sources=methods.sources(view),
        paper=methods.PAPER,
    )


def _view_data(name: str, view: View, sheet: Sheet, first: View, count: int) -> Json:
    places = sheet.places if view.manifest.sets == first.manifest.sets else {}
    return {
        "name": name,
        "classes": view.classes,
        "layers": charts.layer_axis(view),
        "times": charts.time_axis(view),
        "main": view.main,
        "ordered": view.manifest.ordered,
        "metrics": metric_data(view),
        "classTable": _class_table(view),
        "closest": _closest_means(view),
    } | image_data(view, places, 1 / count)


def _lead(views: dict[str, View], answers: list[Answer]) -> Json | None:
    """The one figure beside the answers: a metric's heatmap, or a line chart."""
    view = next(iter(views.values()))
    if (metric := view.results.ranked_by) is None:
        return None
    label = view.label(metric)
    best = [view.layers.index(str(a.at)) for a in answers if a.id == "best_layer" and a.at]
    if len(views) == 1 and view.has_timeline and view.layers[1:]:
        times = [
            view.times.tolist().index(a.at)
            for a in answers
            if a.id == "separated" and a.at is not None
        ]
        return {
            "metric": metric,
            "marks": [[len(view.times) - 1, layer] for layer in best]
            + [[row, view.main] for row in times],
        }
    having = {name: own for name, own in views.items() if metric in own.metrics}
    if view.layers[1:] or (len(views) > 1 and not view.has_timeline):
        series = [charts.over_layers(own, metric, name or label) for name, own in having.items()]
        marks = [[layer, view.grids[metric].value[-1, layer]] for layer in best]
        return {
            "chart": charts.chart(f"{label} by layer", charts.layer_axis(view), series)
            | {"marks": marks}
        }
    if view.has_timeline:
        series = [charts.over_time(own, metric, 0, name or label) for name, own in having.items()]
        return {"chart": charts.chart(f"{label} over training", charts.time_axis(view), series)}
    by_class = (view.last_classes.metric == metric).any()
    return {"chart": charts.over_classes(view, metric)} if by_class else None


def _class_table(view: View) -> Json | None:
    if view.last_classes.empty:
        return None
    table = view.last_classes.pivot(index="class", columns="metric", values=["value", "note"])
    columns = [name for name in view.metrics if name in table.value]
    values, notes = (
        table[f].reindex(index=view.classes, columns=columns) for f in ("value", "note")
    )
    return {
        "columns": [view.label(name) for name in columns],
        "sizes": np.bincount(view.labels[view.labels >= 0]).tolist(),
        "values": numbers(values) or [[None] * len(columns)] * len(view.classes),
        "notes": notes.fillna("").to_numpy().tolist(),
    }


def _closest_means(view: View) -> list[tuple[str, str, float]]:
    distances = view.results.matrix("centroid_distance")
    if distances is None or len(distances) < 3:
        return []
    first, second = np.triu_indices(len(distances), 1)
    nearest = np.argsort(distances[first, second], kind="stable")[:CLOSEST_PAIRS]
    pairs = zip(first[nearest], second[nearest], strict=True)
    return [(view.classes[a], view.classes[b], numbers(distances[a, b])) for a, b in pairs]
