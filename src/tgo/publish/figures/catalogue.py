"""Which figures some results allow, and saving them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib import rc_context

from tgo.errors import TgoError, listing
from tgo.publish.figures import classes, curves
from tgo.publish.figures.canvas import Sheet
from tgo.publish.figures.one_metric import MetricFigure
from tgo.publish.figures.style import STYLE, apply_style
from tgo.publish.params import PublishParams
from tgo.publish.view import View

# Without dates, the same results give the same bytes.
SAVING: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
}


def catalogue(view: View) -> dict[str, Callable[[], Sheet]]:
    """Each figure's name, and a function that draws it. Save one before drawing the next."""
    figures: dict[str, Callable[[], Sheet]] = {}
    if set(view.down_to("overview")) & set(view.metrics):
        figures["overview"] = partial(curves.overview, view)
    if view.manifest.log:
        figures["training"] = partial(curves.training, view)
    if view.sample_curves:
        figures["sample_size"] = partial(curves.sample_size, view)
    if view.results.matrix("centroid_distance") is not None:
        figures["centroid_matrix"] = partial(classes.centroid_matrix, view)
    if view.results.matrix("pca_projection") is not None:
        figures["projection"] = partial(classes.projection, view)
    per_class = set(view.last_classes.dropna(subset="value").metric)
    for part in view.parts:
        figure = MetricFigure(part)
        figures |= {metric: partial(figure.of, metric) for metric in part.metrics}
    for metric in view.metrics:
        if metric in per_class:
            figures[f"{metric}_by_class"] = partial(classes.class_bars, view, metric)
        if view.info(metric).matrix == "layers" and view.results.matrix(metric) is not None:
            figures[f"{metric}_matrix"] = partial(classes.layer_matrix, view, metric)
    return figures


def draw(view: View, name: str | None) -> Sheet:
    figures = catalogue(view)
    name = name or next(iter(figures), "overview")
    if name not in figures:
        raise TgoError(f"There is no figure {name!r}. Choose from {listing(figures, 200)}.")
    with rc_context(STYLE):
        figure = figures[name]()
        figure.draw_without_rendering()  # ticks are made late, and must be made in this style
    return figure


def save_all(view: View, folder: Path, params: PublishParams) -> None:
    with apply_style():
        for name, make in catalogue(view).items():
            try:  # whoever makes the file first draws it
                (folder / f"{name}.{params.figures[0]}").touch(exist_ok=False)
            except FileExistsError:
                continue
            figure = make()
            for kind in params.figures:
                if kind == "png":
                    figure.save_png(folder / f"{name}.png", params.dpi)
                else:
                    figure.savefig(folder / f"{name}.{kind}", dpi=params.dpi, **SAVING[kind])
