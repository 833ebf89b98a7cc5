"""The look that all figures share."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from tgo.console import say
from tgo.publish.figures.canvas import Sheet
from tgo.publish.view import View

INK, ACCENT, GREY = "#1f4e79", "#c8553d", "#777777"
GLYPH_WARNING = "Glyph |Matplotlib currently does not support"
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # or each draw would measure the ticks to place it
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "lines.linewidth": 1.4,
    "lines.markersize": 3,
    "text.parse_math": False,  # a class may have $ in its name
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "tgo",  # ids would be random otherwise
}
LONGEST_NAME = 28
MOST_LAYER_TICKS = 16

Box = tuple[float, float, float, float]  # left, bottom, width and height, in inches


def panels(rows: int, columns: int, width: float = 3.1, height: float = 2.6) -> tuple[Sheet, Any]:
    figure = Sheet((columns * width, rows * height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def placed(width: float, height: float, *boxes: Box) -> tuple[Sheet, list[Axes]]:
    """For the figures that come by the dozen: a layout engine would take most of their time."""
    figure = Sheet((width, height))
    shares = np.array(boxes) / [width, height, width, height]
    axes = [figure.add_axes(tuple(box)) for box in shares]
    for panel in axes:  # or each draw would measure the ticks to place the labels
        panel.xaxis.set_label_coords(0.5, -0.12)
        panel.yaxis.set_label_coords(-0.15, 0.5)
    return figure, axes


def room_for(names: Sequence[str]) -> float:
    """The inches that the longest takes as a tick label."""
    font = FontProperties(size=7)
    widths = (text_to_path.get_text_width_height_descent(short(n), font, False)[0] for n in names)
    return float(max(widths)) / 72 + 0.2


def room_below(names: Sequence[str]) -> float:
    """The same when they are slanted."""
    return 0.1 + 0.71 * room_for(names)


def layer_colours(count: int) -> np.ndarray:
    return np.asarray(colormaps["viridis"](np.linspace(0.92, 0, count)))


def class_colours(count: int) -> np.ndarray:
    if count <= 20:
        return np.asarray(colormaps["tab10" if count <= 10 else "tab20"](np.arange(count)))
    return np.asarray(colormaps["turbo"](np.linspace(0, 1, count)))


def short(name: str) -> str:
    half = LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def layer_ticks(axis: Any, view: View, rotation: int = 0) -> None:
    every = -(-len(view.layers) // MOST_LAYER_TICKS)
    shown = range(len(view.layers) - 1, -1, -every)
    turned = {"rotation": rotation, "ha": "right", "rotation_mode": "anchor"} if rotation else {}
    axis.set_ticks(shown, [short(view.layers[index]) for index in shown], fontsize=7, **turned)


def time_label(axes: Axes, view: View) -> None:
    axes.set_xlabel(view.time_label)
    axes.xaxis.set_label_coords(0.5, -0.12)


def time_axis(axes: Axes, view: View) -> None:
    """Logarithmic where the checkpoints are, or the early ones would pile up."""
    time_label(axes, view)
    gaps = np.diff(view.times)
    if len(gaps) > 3 and gaps.max() > 30 * gaps[0]:
        axes.set_xscale("symlog", linthresh=view.times[1], linscale=0.3)
        axes.xaxis.set_major_formatter("{x:g}")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))


@contextmanager
def apply_style() -> Iterator[None]:
    """Draw in STYLE, with one message in place of matplotlib's warning for each missing glyph."""
    with rc_context(STYLE), warnings.catch_warnings(record=True) as caught:
        yield
    other_warnings = [item for item in caught if not re.match(GLYPH_WARNING, str(item.message))]
    if len(other_warnings) < len(caught):
        say("The figures' font lacks some characters of the names. The HTML page shows them all.")
    for item in other_warnings:
        warnings.showwarning(item.message, item.category, item.filename, item.lineno)
