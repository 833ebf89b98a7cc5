"""Where the curves turn, each with the range that the data cannot tell from it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tgo.publish.findings.curves import over_training
from tgo.publish.findings.depth import changing_blocks, separating_blocks
from tgo.publish.findings.scope import Untested, blocks, span
from tgo.publish.ranking import is_at_chance
from tgo.publish.view import View

Point = dict[str, Any]


def turning_points(view: View) -> dict[str, Point]:
    locators: dict[str, Callable[[], Point]] = {
        "fisher_minimum": partial(_extreme, view, "fisher_ratio_corrected", -1),
        "rank_peak": partial(_extreme, view, "local_participation_ratio", 1),
        "raw_rank_peak": partial(_extreme, view, "local_pca_rank", 1),
        "geometry_changes": partial(_locate_geometry_change, view),
        "classes_separate": lambda: _block(view, separating_blocks(view, "fisher_ratio_corrected")),
    }
    points = {}
    for name, locate in locators.items():
        try:
            points[name] = locate()
        except Untested as reason:
            points[name] = {"at": None, "note": str(reason)}
    return points


def _extreme(view: View, metric: str, sign: int) -> Point:
    curve, epochs = over_training(view, metric), view.times[span(view)].tolist()
    best = int((sign * curve.values).argmax())
    near = [e for i, e in enumerate(epochs) if ((curve[best] - curve[i]) * sign).bounds()[0] <= 0]
    return {"at": epochs[best], "from": near[0], "to": near[-1]}


def _locate_geometry_change(view: View) -> Point:
    numbers, metric = changing_blocks(view), view.results.ranked_by
    if metric and is_at_chance(view, metric):
        raise Untested("no layer is above chance, so there is no class geometry to change")
    if len(numbers) == len(blocks(view, fewest=1)) - 1:
        raise Untested("every block changes the geometry about equally")
    return _block(view, numbers)


def _block(view: View, numbers: list[int]) -> Point:
    names = [view.layers[index] for index in blocks(view, fewest=1)]
    chosen = {"at": numbers[0], "from": min(numbers), "to": max(numbers)}
    return {key: names[number - 1] for key, number in chosen.items()}
