"""The report's part on attention, gradients and curvature."""

import numpy as np

from tgo.formats.features import MODEL
from tgo.publish.report.charts import chart, layer_axis, over_layers, over_time, time_axis
from tgo.publish.report.page import Json, encode, numbers, picture
from tgo.publish.view import View

HEADS = ("attention_distance", "attention_entropy")
GAINS = ("attention_gain", "mlp_gain")
OF_THE_MODEL = {
    "Gradient agreement": ("gradient_within", "gradient_between"),
    "Gradient signal to noise": ("gradient_snr",),
    "Sharpness": ("sharpness",),
    "Extreme eigenvalues of the Hessian": ("hessian_top", "hessian_bottom"),
}


def why_data(view: View, pictures: bool) -> Json | None:
    charts = _attention(view) + (_model(view, view.whole) if view.whole else [])
    charts = [each for each in charts if each["series"]]
    if charts and view.has_timeline and view.classes and (metric := view.results.ranked_by):
        series = over_time(view, metric, view.main, view.layers[view.main])
        charts.insert(
            0, chart(f"For comparison: {view.label(metric).lower()}", time_axis(view), [series])
        )
    rollout = _rollout(view) if pictures else None
    return (
        {"charts": charts, "heads": _heads(view), "rollout": rollout}
        if charts or view.whole
        else None
    )


def _attention(view: View) -> list[Json]:
    charts = []
    for metric in (name for name in HEADS if name in view.metrics):
        blocks = np.flatnonzero(np.isfinite(view.grids[metric].value).any(axis=0)).tolist()
        if view.has_timeline:
            series = [
                over_time(view, metric, b, view.layers[b]) | {"depth": n / max(1, len(blocks) - 1)}
                for n, b in enumerate(blocks)
            ]
            charts.append(chart(view.label(metric), time_axis(view), series))
        else:
            charts.append(
                chart(
                    view.label(metric),
                    layer_axis(view),
                    [over_layers(view, metric, "Mean of heads")],
                )
            )
    gains = [over_layers(view, name, view.label(name)) for name in GAINS if name in view.metrics]
    when = f", {view.when(-1)}" if view.has_timeline else ""
    return [
        *charts,
        chart(f"What each half of a block adds to the Fisher ratio{when}", layer_axis(view), gains),
    ]


def _model(view: View, whole: View) -> list[Json]:
    charts = []
    for title, names in OF_THE_MODEL.items() if whole.has_timeline else ():
        series = [
            over_time(whole, n, whole.main, whole.label(n)) for n in names if n in whole.metrics
        ]
        charts.append(chart(title, time_axis(view), series))
    rows = {whole.when(row): step for row, step in enumerate(whole.steps)}
    spectra, ways = (
        {
            when: m
            for when, step in rows.items()
            if (m := view.results.arrays.get(f"{name}/{step}/{MODEL}")) is not None
        }
        for name in ("hessian_bottom", "loss_barrier")
    )
    if spectra:
        charts.append(
            _spectrum(
                dict(item for n, item in enumerate(spectra.items()) if n in (0, len(spectra) - 1))
            )
        )
    if ways:
        series = [
            {
                "name": f"to {when}",
                "x": way[0].tolist(),
                "value": numbers(way[1]),
                "depth": n / max(1, len(ways) - 1),
            }
            for n, (when, way) in enumerate(ways.items())
        ]
        axis = {"label": "Share of the way", "values": series[0]["x"]}
        charts.append(chart("The loss on a straight line from the checkpoint before", axis, series))
    return charts


def _spectrum(spectra: dict[str, np.ndarray]) -> Json:
    """Each Ritz value with its weight. Smoothing would invent a shape that the run has not seen."""
    series = []
    for when, (values, weights) in spectra.items():
        share = np.log10(np.maximum(weights, 1e-12))
        series.append({"name": when, "x": numbers(values), "value": numbers(share), "loose": True})
    axis = {
        "label": "Eigenvalue",
        "values": sorted(x for own in series for x in own["x"]),
        "even": True,
    }
    return chart(
        "The Hessian's spectrum: log₁₀ of the share of eigenvalues near each", axis, series
    )


def _heads(view: View) -> Json | None:
    """Checkpoints × blocks × heads, for both measures."""
    blocks = [
        layer
        for layer in view.layers
        if all(view.results.matrix(m, layer) is not None for m in HEADS)
    ]
    if not blocks:
        return None
    by_metric = [
        [[numbers(view.results.matrix(m, b, step)) for b in blocks] for step in view.steps]
        for m in HEADS
    ]
    return {"blocks": blocks, "distance": by_metric[0], "entropy": by_metric[1]}


def _rollout(view: View) -> Json | None:
    """Each map is bytes, on its own scale."""
    if (maps := view.results.arrays.get("rollout")) is None:
        return None
    scaled = (
        (maps / np.maximum(maps.max(axis=(2, 3), keepdims=True), 1e-30) * 255)
        .round()
        .astype(np.uint8)
    )
    return {
        "images": [picture(image) for image in view.results.arrays["rollout_images"]],
        "grid": list(maps.shape[2:]),
        "maps": [[encode(each.tobytes()) for each in at_once] for at_once in scaled],
    }
