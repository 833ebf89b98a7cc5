"""Figures of single classes: bars, the distance matrix and the projection."""

import numpy as np
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D

from tgo.publish.figures.canvas import Sheet
from tgo.publish.figures.style import (
    GREY,
    INK,
    class_colours,
    layer_ticks,
    panels,
    placed,
    room_below,
    room_for,
    short,
)
from tgo.publish.ordering import by_similarity
from tgo.publish.view import View

MOST_NAMES = 120
BARS_PER_COLUMN = 40
MOST_FRAMES = 6
MOST_POINTS = 3000


def class_bars(view: View, metric: str) -> Sheet:
    """Sorted by value. Past MOST_NAMES classes, only both ends are shown."""
    rows = view.last_classes[view.last_classes.metric == metric].dropna(subset="value")
    rows, title = rows.sort_values("value", ascending=False, kind="stable"), ""
    if len(rows) > MOST_NAMES:
        title = f": the {MOST_NAMES // 2} highest and lowest of {len(rows)}"
        rows = rows.iloc[np.r_[: MOST_NAMES // 2, -MOST_NAMES // 2 : 0]]
    columns = np.array_split(np.arange(len(rows)), -(-len(rows) // BARS_PER_COLUMN))
    names, tall = room_for(rows["class"].tolist()), 0.25 + 0.15 * len(columns[0])
    wide = 3.8 if len(columns) == 1 else 2.2
    boxes = [(names + n * (names + wide + 0.1), 0.3, wide, tall) for n in range(len(columns))]
    figure, axes = placed(boxes[-1][0] + wide + 0.25, tall + 0.65, *boxes)
    widest = min(rows[["value", "high"]].max().max(), 2 * rows.value.max())
    for panel, chosen in zip(axes, columns, strict=True):
        part, y = rows.iloc[chosen], range(len(chosen))
        panel.barh(y, part.value, color=INK, alpha=0.75)
        panel.hlines(y, part.low, part.high, color="black", linewidth=0.7)
        panel.set_yticks(y, [short(name) for name in part["class"]], fontsize=7)
        panel.set(
            xlim=(min(0, 1.03 * rows.value.min()), max(0, 1.03 * widest) or 1),
            ylim=(len(columns[0]) - 0.4, -0.6),
        )
    heading = f"{view.label(metric)} by class, layer {view.layers[view.main]}{title}"
    figure.suptitle(heading, x=0.01, ha="left", fontweight="bold", fontsize=9)
    return figure


def centroid_matrix(view: View) -> Sheet:
    distances = view.results.matrix("centroid_distance")
    order = by_similarity(distances)
    named = len(order) <= MOST_NAMES
    side = 3.6 + 0.085 * len(order) if named else 7
    figure, axes = panels(1, 1, side + 0.8, side)
    panel = axes[0, 0]
    shown = np.where(np.eye(len(order)), np.nan, distances[np.ix_(order, order)])
    image = panel.imshow(shown, "magma", interpolation="nearest")
    if named:
        names = [short(view.classes[index]) for index in order]
        panel.set_xticks(range(len(names)), names, rotation=90, fontsize=6.5)
        panel.set_yticks(range(len(names)), names, fontsize=6.5)
    panel.set_title(
        f"Distance between class means, layer {view.layers[view.main]}", fontweight="bold"
    )
    figure.colorbar(image, ax=panel, shrink=0.7, aspect=35)
    return figure


def layer_matrix(view: View, metric: str) -> Sheet:
    names, below = room_for(view.layers), room_below(view.layers)
    boxes = (names, below, 3, 3), (names + 3.15, below + 0.3, 0.12, 2.4)
    figure, (panel, bar) = placed(names + 3.85, below + 3.3, *boxes)
    image = panel.imshow(view.results.matrix(metric), "magma", vmax=1, origin="lower")
    layer_ticks(panel.xaxis, view, 45)
    layer_ticks(panel.yaxis, view)
    panel.set_title(f"{view.info(metric).label} between layers", fontweight="bold")
    figure.colorbar(image, cax=bar)
    return figure


def projection(view: View) -> Sheet:
    """The last layer through training, or every layer if there is one checkpoint."""
    if view.has_timeline:
        titles = [f"{view.time_label} {epoch:g}" for epoch in view.times]
        frames, subject = (
            view.projections(view.layers[view.main]),
            f"layer {view.layers[view.main]}",
        )
    else:
        titles = [short(layer) for layer in view.layers]
        frames, subject = [view.projections(layer)[0] for layer in view.layers], "each layer"
    drawn = [
        (title, frame) for title, frame in zip(titles, frames, strict=True) if frame is not None
    ]
    if len(drawn) > MOST_FRAMES:
        drawn = [drawn[round(i)] for i in np.linspace(0, len(drawn) - 1, MOST_FRAMES)]

    labels, colours = view.results.arrays["labels"], class_colours(len(view.classes))
    painted = np.vstack([colours, to_rgba(GREY)])  # the last is for images without a label
    rows = np.random.default_rng(0).permutation(len(labels))[:MOST_POINTS]
    figure, axes = panels(-(-len(drawn) // 3), min(3, len(drawn)), 3 if len(drawn) > 1 else 5, 2.7)
    for panel, (title, frame) in zip(axes.flat, drawn, strict=False):
        panel.scatter(*frame[rows].T, 3, painted[labels[rows]], linewidths=0, rasterized=True)
        panel.set(title=title, xticks=[], yticks=[])
    for panel in axes.flat[len(drawn) :]:
        panel.remove()
    if 0 < len(view.classes) <= 20:
        dots = [Line2D([], [], marker="o", markersize=5, linestyle="", color=c) for c in colours]
        figure.legend(dots, [short(name) for name in view.classes], loc="outside right center")
    heading = f"First two principal components of {subject}, coloured by class"
    figure.suptitle(heading, x=0.01, ha="left", fontweight="bold", fontsize=9)
    return figure
