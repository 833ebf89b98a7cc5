"""How groups of runs differ, allowing for the draw of images and for the training seed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tgo.compare.runs import Group, Run
from tgo.compare.statistics import shared_metrics
from tgo.formats import pairing
from tgo.publish.quantity import Quantity, mean_of
from tgo.publish.ranking import UNRANKABLE_REASONS, best_layer, bound_best_layer_difference

HELD_OUT = "held_out_accuracy"
BEST = "best_"  # before the name of the metric that ranks layers
ONE_SEED = "one seed on each side: the interval covers the images, and not another training run"


class Difference(NamedTuple):
    baseline_value: float = np.nan
    value: float = np.nan
    difference: float = np.nan
    low: float = np.nan
    high: float = np.nan
    exceeds_noise: bool | None = None
    note: str = ""


def differences(groups: list[Group]) -> pd.DataFrame:
    """Each group less the first, at the last checkpoint."""
    first, rows = groups[0], []
    for metric in _compared(groups):
        base = [_final(run, metric) for run in first.runs]
        for group in groups[1:]:
            other = [_final(run, metric) for run in group.runs]
            if reason := _incomparable(first, group, metric):
                found = Difference(note=reason)
            else:
                trained = any(run.view.has_timeline for run in (*first.runs, *group.runs))
                bounds = _bound_best_layers(first, group, metric)
                found = difference(base, other, trained, first.shares_images_with(group), bounds)
            rows.append((metric, group.label, first.label, *found, _layers(base), _layers(other)))
    columns = ["metric", "group", "baseline", *Difference._fields, "baseline_layer", "layer"]
    return pd.DataFrame(rows, columns=columns)


def difference(
    base: Sequence[Quantity],
    other: Sequence[Quantity],
    trained: bool,
    same_images: bool,
    bounds: tuple[float, float] | None = None,
) -> Difference:
    """Welch's interval over seeds and the paired one over images, their margins added in squares.

    A side with one run is taken to be as noisy as the other. If both sides have one run, `bounds`
    replaces the paired interval.
    """
    from scipy.stats import ttest_ind

    sides = (base, other)
    # A false lead needs a lucky choice of layer on the leading side, whatever the other chose.
    picked = max(quantity.picked_from for quantity in (*base, *other))
    change = (mean_of(other) - mean_of(base)).among(picked)
    found = Difference(mean_of(base).value, mean_of(other).value, change.value)
    if np.isnan(change.value):
        return found._replace(note="undefined in a run, at this layer")
    if len(base) == len(other) == 1:
        low, high = bounds or change.bounds()
        if np.isnan(low):
            return found._replace(note="this metric has no interval")
        verdict = None if trained else bool(low > 0 or high < 0)
        return found._replace(
            low=low, high=high, exceeds_noise=verdict, note=ONE_SEED if trained else ""
        )

    values = [np.array([quantity.value for quantity in side]) for side in sides]
    if not any(np.ptp(side) for side in values):
        return found._replace(note="the seeds agree exactly: their noise is too small to estimate")
    has_lone_run = min(map(len, sides)) == 1
    seeds = ttest_ind(values[1], values[0], equal_var=has_lone_run).confidence_interval()
    # What differs between seeds on single images is in Welch's part already.
    twice = sum(
        np.var([q.shared for q in s], axis=0, ddof=1).sum() / len(s) for s in sides if s[1:]
    )
    unpaired = 0 if same_images else np.nan_to_num(change.own_variance)
    images = Quantity(0, max(change.shared @ change.shared - twice, 0) + unpaired).among(picked)
    margin = float(np.hypot(seeds.high - change.value, images.bounds()[1]))
    return found._replace(
        low=change.value - margin,
        high=change.value + margin,
        exceeds_noise=abs(change.value) > margin,
        note="the seeds' noise is taken from the side that has several" if has_lone_run else "",
    )


def _bound_best_layers(first: Group, group: Group, metric: str) -> tuple[float, float] | None:
    """Return the interval of a best-layer row between two single runs, and otherwise None."""
    view, baseline = group.runs[0].view, first.runs[0].view
    if metric in (HELD_OUT, *view.manifest.metrics) or first.runs[1:] or group.runs[1:]:
        return None
    return bound_best_layer_difference(view, baseline, metric.removeprefix(BEST))


def deciding_metric(groups: list[Group]) -> str | None:
    """The one that ranks the first run's layers or, if some run lacks it, that run's."""
    shared = shared_metrics(groups)
    own = (run.view.results.ranked_by for group in groups for run in group.runs)
    return next((name for name in own if name in shared), None)


def _compared(groups: list[Group]) -> list[str]:
    """The models' own accuracy and the best layers first."""
    views = [run.view for group in groups for run in group.runs]
    shared = [name for name in shared_metrics(groups) if not name.endswith("_to_last")]
    deciding = deciding_metric(groups)
    best = [BEST + name for name in shared if name == deciding and name not in UNRANKABLE_REASONS]
    own = [HELD_OUT] if all(view.manifest.log for view in views) else []
    return own + (best if any(len(view.layers) > 1 for view in views) else []) + shared


def _final(run: Run, metric: str) -> Quantity:
    view = run.view
    if metric == HELD_OUT:
        share = view.manifest.log[-1].held_out_accuracy
        signature = view.results.arrays.get(f"{pairing.PREFIX}/{HELD_OUT}")
        if signature is None:
            return Quantity(
                share, share * (1 - share) / len(view.results.arrays["labels"]), at="model"
            )
        return Quantity(share, 0, signature[:-1].astype(float), at="model")
    if metric not in view.manifest.metrics:
        return best_layer(view, metric.removeprefix(BEST))
    view = view.having(metric)
    return view.quantities(metric)[view.usual_layer(metric)]


def _incomparable(first: Group, other: Group, metric: str) -> str | None:
    a, b = first.runs[0], other.runs[0]
    info = a.view.manifest.metrics.get(metric.removeprefix(BEST))
    if info and not info.scale_free and not a.has_the_model_of(b):
        return "it depends on the scale of the features, which differs between models"
    if a.view.classes != b.view.classes:
        return "the runs have other classes"
    return None


def _layers(quantities: Sequence[Quantity]) -> str:
    return ", ".join(dict.fromkeys(quantity.at for quantity in quantities))
