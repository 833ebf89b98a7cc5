"""A metric's figure: every layer over training, the profile over depth and the heatmap."""

from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tgo.publish.figures.canvas import Sheet
from tgo.publish.figures.curves import band, series
from tgo.publish.figures.style import (
    ACCENT,
    layer_colours,
    layer_ticks,
    placed,
    room_below,
    room_for,
    time_axis,
    time_label,
)
from tgo.publish.view import View

MOST_TIME_TICKS = 7


class MetricFigure:
    """Making axes and ticks takes as long as drawing, so each metric takes over the last one's."""

    def __init__(self, view: View) -> None:
        self.view, self.colours = view, layer_colours(len(view.layers))

    def of(self, metric: str) -> Sheet:
        view, values = self.view, self.view.grids[metric].value
        if (
            view.has_timeline
            and len(layers := np.flatnonzero(np.isfinite(values).any(axis=0))) == 1
        ):
            figure, (axes,) = placed(4.4, 3, (0.7, 0.5, 3.5, 2.2))
            series(axes, view.times, view, metric, np.s_[:, layers[0]], view.layers[layers[0]])
            axes.set_title(view.label(metric))
            time_axis(axes, view)
            return figure
        figure, depth, training, colourbar = self._frame
        _wipe(depth)
        x, unit = range(len(view.layers)), view.time_label.lower()
        if training is None:
            series(depth, x, view, metric, np.s_[-1], "measured")
            depth.set_title(view.label(metric))
            return figure
        figure.suptitle(view.label(metric), x=0.01, ha="left", fontweight="bold", fontsize=10)
        if np.isfinite(values[0]).any():
            first = f"{unit} {view.times[0]:g}"
            depth.plot(x, values[0], color="#b5b5b5", linewidth=1, label=first)
        series(depth, x, view, metric, np.s_[-1], f"{unit} {view.times[-1]:g}")
        depth.scatter(x, values[-1], 22, self.colours, zorder=3)
        _wipe(training)
        self._every_layer(training, metric)
        colourbar.mappable.set_data(values.T)
        colourbar.mappable.autoscale()
        return figure

    @cached_property
    def _frame(self) -> tuple[Sheet, Axes, Axes | None, Any]:
        view, names = self.view, room_for(self.view.layers)
        slanted = room_below(view.layers)
        left, below = max(0.6, slanted - 0.15), max(0.5, slanted)
        if not view.has_timeline:
            figure, (depth,) = placed(left + 3.7, below + 2.5, (left, below, 3.5, 2.2))
            _by_layer(depth, view)
            figure.lasting = [depth.xaxis]
            return figure, depth, None, None
        edges = np.cumsum([0.6, 2.6 + left, 2.65 + names, 2.5]).tolist()
        boxes = [(x, below, w, 1.9) for x, w in zip(edges, (2.6, 2.6, 2.4, 0.1), strict=True)]
        figure, (training, depth, heat, bar) = placed(edges[-1] + 0.7, below + 2.4, *boxes)
        time_axis(training, view)
        training.plot(view.times, view.times)  # wiped later; it gives every metric one time axis
        training.set_xlim(training.get_xlim())
        _by_layer(depth, view)
        colourbar: Any = figure.colorbar(_heatmap(heat, view), cax=bar)
        colourbar.outline.set_visible(False)
        titles = [
            training.set_title("Over training (layer colours: see right)"),
            depth.set_title("Over depth"),
            heat.set_title("Over both"),
        ]
        figure.lasting = [training.xaxis, depth.xaxis, heat.xaxis, heat.yaxis, *titles]
        return figure, depth, training, colourbar

    def _every_layer(self, axes: Axes, metric: str) -> None:
        times, grid = self.view.times, self.view.grids[metric]
        for column, colour in enumerate(self.colours):
            if np.isfinite(grid.value[:, column]).any():
                axes.plot(times, grid.value[:, column], color=colour, linewidth=1.1)
                band(axes, times, grid.low[:, column], grid.high[:, column], colour)
        if (whole := np.isfinite(grid.value).all(axis=0)).sum() > 1:
            mean = grid.value[:, whole].mean(axis=1)
            axes.plot(times, mean, "--", color=ACCENT, label="mean of layers")
            axes.legend()


def _wipe(axes: Axes) -> None:
    for artist in filter(None, [*axes.lines, *axes.collections, axes.get_legend()]):
        artist.remove()
    axes.relim()


def _by_layer(axes: Axes, view: View) -> None:
    layer_ticks(axes.xaxis, view, 45)
    axes.set_xlim(-0.4, len(view.layers) - 0.6)


def _heatmap(axes: Axes, view: View) -> Any:
    blank = np.zeros((len(view.layers), len(view.times)))
    image = axes.imshow(blank, "magma", aspect="auto", origin="lower", interpolation="nearest")
    shown = range(0, len(view.times), -(-len(view.times) // MOST_TIME_TICKS))
    axes.set_xticks(shown, [f"{t:.3g}" if t < 1000 else f"{t:.0f}" for t in view.times[shown]])
    time_label(axes, view)
    layer_ticks(axes.yaxis, view)
    return image
