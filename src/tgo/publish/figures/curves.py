"""Several metrics side by side, and the line with its band that all curves are drawn as."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tgo.publish.figures.canvas import Sheet
from tgo.publish.figures.style import (
    ACCENT,
    GREY,
    INK,
    layer_ticks,
    panels,
    placed,
    short,
    time_axis,
)
from tgo.publish.view import View


def overview(view: View) -> Sheet:
    """The probe and the corrected metrics, with the paper's raw ones beside them."""
    shown = [name for name in view.down_to("overview") if name in view.metrics]
    figure, axes = panels(1 + view.has_timeline, len(shown), 2.9, 2.6)
    for column, metric in enumerate(shown):
        raw = view.info(metric).corrects
        beside = raw if raw in view.metrics else None
        if view.has_timeline:
            top = axes[0, column]
            series(
                top,
                view.times,
                view,
                metric,
                np.s_[:, view.main],
                f"layer {view.layers[view.main]}",
                beside,
            )
            time_axis(top, view)
        when = f"{view.time_label.lower()} {view.times[-1]:g}" if view.has_timeline else "measured"
        series(axes[-1, column], range(len(view.layers)), view, metric, np.s_[-1], when, beside)
        layer_ticks(axes[-1, column].xaxis, view, 45)
        axes[0, column].set_title(view.label(metric), fontweight="bold")
    return figure


def sample_size(view: View) -> Sheet:
    names = list(view.sample_curves)
    rows = -(-len(names) // 4)
    places = (divmod(index, 4) for index in range(len(names)))
    boxes = [(0.55 + 2.6 * x, 0.55 + 1.7 * (rows - 1 - y), 2, 1) for y, x in places]
    figure, axes = placed(10.6, 0.25 + 1.7 * rows, *boxes)
    for panel, metric in zip(axes, names, strict=True):
        curve, settled = view.sample_curves[metric], view.has_settled(metric)
        panel.plot(curve.per_class, curve.value, "o-", color=INK if settled else ACCENT)
        panel.set_title(
            f"{view.label(metric)}\n{'settled' if settled else 'still moving'}", fontsize=8
        )
        panel.set_ylim(min(0, 1.1 * curve.value.min()), 1.15 * curve.value.abs().max() or 1)
    figure.supxlabel(f"Images per class, in layer {view.layers[view.main]}", fontsize=8)
    return figure


def training(view: View) -> Sheet:
    figure, axes = panels(1, 2)
    log = view.manifest.log
    titles = {"loss": "Training loss", "held_out_accuracy": "Held-out accuracy"}
    for panel, (key, title) in zip(axes[0], titles.items(), strict=True):
        panel.plot([row.epoch for row in log], [getattr(row, key) for row in log], "o-", color=INK)
        panel.set(title=title, xlabel="Epoch")
    return figure


def series(
    axes: Axes, x: Any, view: View, metric: str, cut: Any, label: str, beside: str | None = None
) -> None:
    grid = view.grids[metric]
    axes.plot(x, grid.value[cut], "o-" if len(x) <= 30 else "-", color=INK, label=short(label))
    band(axes, x, grid.low[cut], grid.high[cut], INK)
    if beside:
        raw = view.grids[beside]
        axes.plot(x, raw.value[cut], color=ACCENT, linewidth=1, label=f"raw: {view.label(beside)}")
        band(axes, x, raw.low[cut], raw.high[cut], ACCENT)
    if np.isfinite(grid.chance[cut]).any():
        axes.plot(
            x, grid.chance[cut], ":_", color=GREY, linewidth=1, label=view.info(metric).reference
        )
    axes.legend()


def band(axes: Axes, x: Any, low: np.ndarray, high: np.ndarray, colour: Any) -> None:
    if len(x) == 1:
        axes.vlines(x, low, high, color=colour)
    elif np.isfinite(low).any():
        axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
