"""A metric over training or over depth, as the rules read it."""

from dataclasses import dataclass, replace

import numpy as np

from tgo.publish.findings.scope import Untested, span
from tgo.publish.quantity import Quantity, mean_of
from tgo.publish.view import View

NEGLIGIBLE = 0.02  # a change below this share of a metric's size is no change


@dataclass(frozen=True)
class Curve:
    label: str
    x: np.ndarray  # each point's time, or its layer's position
    points: list[Quantity]
    by_depth: bool = False
    bounds: tuple[np.ndarray, np.ndarray] | None = None  # of geometry.csv, if it has these points

    def __getitem__(self, index: int) -> Quantity:
        return self.points[index]

    @property
    def values(self) -> np.ndarray:
        return np.array([point.value for point in self.points])

    @property
    def negligible(self) -> float:
        return float(NEGLIGIBLE * np.abs(self.values).mean())

    def during(self, start: float, end: float) -> np.ndarray:
        """The points after the first that lie past the share `start` of training, up to `end`."""
        done = self.x / self.x[-1]
        return np.flatnonzero((done > max(start, done[0])) & (done <= end))

    def window(self, start: float, end: float) -> tuple[float, float]:
        """The times of these shares of training."""
        return max(float(self.x[0]), start * float(self.x[-1])), end * float(self.x[-1])

    def highest(self, among: np.ndarray, sign: int = 1) -> Quantity:
        if not len(among):
            raise Untested("it has no checkpoint in the part of training that the claim is about")
        return self[among[np.argmax(sign * self.values[among])]].among(len(among))

    def lowest(self, among: np.ndarray) -> Quantity:
        return self.highest(among, sign=-1)


def over_training(view: View, metric: str, mean_of_layers: bool = False) -> Curve:
    """From epoch 1 on: the last layer, or the mean of the layers that have it throughout."""
    rows = span(view)
    _require(view, metric)
    whole = np.flatnonzero(np.isfinite(view.grids[metric].low[rows]).all(axis=0)).tolist()
    columns = whole if mean_of_layers and whole else [view.main]
    by_time = ((view.quantities(metric, row), view.when(row)) for row in rows.tolist())
    points = [mean_of([layers[column] for column in columns], when) for layers, when in by_time]
    where = "mean of layers" if mean_of_layers else view.layers[view.main]
    grid, cells = view.grids[metric], (rows, columns[0])
    bounds = None if columns[1:] else (grid.low[cells], grid.high[cells])
    label = f"{view.label(metric)}, {where}"
    return _whole(metric, Curve(label, view.times[rows], points, bounds=bounds))


def over_depth(view: View, metric: str, layers: list[int]) -> Curve:
    _require(view, metric)
    quantities = view.quantities(metric)
    points = [replace(quantities[index], at=view.layers[index]) for index in layers]
    bounds = view.grids[metric].low[-1, layers], view.grids[metric].high[-1, layers]
    return _whole(metric, Curve(view.label(metric), np.array(layers), points, True, bounds))


def _require(view: View, metric: str) -> None:
    if metric not in view.grids:
        raise Untested(f"{metric} was not measured")


def _whole(metric: str, curve: Curve) -> Curve:
    if not np.isfinite(curve.values).all():
        raise Untested(f"{metric} is undefined at some of the layers or checkpoints")
    if not all(np.isfinite(point.error) for point in curve.points):
        raise Untested(f"{metric} has no intervals")
    return curve
