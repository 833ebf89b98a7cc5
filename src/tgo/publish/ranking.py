"""Orders layers or models, and says how far each is behind the best."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from tgo.formats.results import GROUPS
from tgo.publish.quantity import Quantity, Z
from tgo.publish.view import View

COLUMNS = ["layer", "metric", "value", "low", "high", "gap", "gap_low", "gap_high"]
# Metrics that order layers in the ranking's table, but name no winner.
UNRANKABLE_REASONS = {
    "rankme": "RankMe rises with noise and width as well as with quality, so this needs labels"
}
SIMULATION_COUNT = 20_000
SCREENING_FRACTION = 0.05  # of a bound's error rate, spent on excluding clearly inferior layers


def rank_layers(view: View, metric: str | None = None) -> pd.DataFrame:
    """At the last checkpoint, the best first. Of two that are level, the shallower."""
    metric = metric or view.results.ranked_by
    if metric is None:
        return pd.DataFrame(columns=COLUMNS)
    grid = view.grids[metric]
    table = pd.DataFrame({"layer": view.layers, "metric": metric})
    table = table.assign(value=grid.value[-1], low=grid.low[-1], high=grid.high[-1])
    sign = -1 if view.info(metric).better == "lower" else 1
    table[COLUMNS[-3:]] = gaps([quantity * sign for quantity in view.quantities(metric)])
    return table.sort_values("gap", kind="stable").reset_index(drop=True)


def gaps(quantities: Sequence[Quantity]) -> np.ndarray:
    """For each, its distance to the highest, with bounds that hold for all at once.

    Which one is truly the highest is not known, so each bound is the largest over all rivals, and
    the intervals of all pairs are widened together (Hsu's comparisons with the best,
    by Bonferroni).
    """
    known = [quantity for quantity in quantities if np.isfinite(quantity.value)]
    pairs = max(1, len(known) * (len(known) - 1) // 2)
    found = np.full((len(quantities), 3), np.nan)
    for row, own in enumerate(quantities):
        if np.isfinite(own.value):
            behind = [rival - own for rival in known if rival is not own]
            spans = [(gap.value, *gap.among(pairs * gap.picked_from).bounds()) for gap in behind]
            found[row] = np.max([(0, 0, 0), *spans], axis=0)
    return found


def has_too_few_groups(view: View, metric: str) -> bool:
    """Whether the metric has a chance level, but the groups give no interval to test it by."""
    grid = view.grids[metric]
    has_chance, has_interval = (np.isfinite(row[-1]).any() for row in (grid.chance, grid.low))
    return bool(GROUPS in view.results.arrays and has_chance and not has_interval)


def is_at_chance(view: View, metric: str) -> bool:
    """Whether no layer is significantly better than chance, allowing for the number of layers.

    False where the metric has no interval or no chance level.
    """
    grid, is_lower_better = view.grids[metric], view.info(metric).better == "lower"
    value, bound = grid.value[-1], (grid.high if is_lower_better else grid.low)[-1]
    defined_count = np.isfinite(bound + grid.chance[-1]).sum()
    if not defined_count or view.info(metric).reference == "ceiling":
        return False
    leads = value + (bound - value) * ndtri(1 - 0.025 / defined_count) / Z - grid.chance[-1]
    return not (leads * (-1 if is_lower_better else 1) > 0).any()


def bound_best_layer_difference(
    view: View, baseline: View, metric: str, comparison_count: int = 1
) -> tuple[float, float]:
    """Return a 95% interval for `metric` at the best layer of `view` minus at that of `baseline`.

    Neither best layer is known. `view` is ahead if one of its layers is ahead of all the layers of
    `baseline`, so each bound allows for choosing among one side's layers only.

    Args:
        comparison_count: The interval holds for this many pairs of models at once.
    """
    sign = -1 if view.info(metric).better == "lower" else 1
    first, second = (
        [quantity * sign for quantity in side.quantities(metric) if np.isfinite(quantity.value)]
        for side in (view, baseline)
    )
    if not all(np.isfinite(quantity.error) for quantity in (*first, *second)):
        return np.nan, np.nan
    level = 1 - 0.025 / comparison_count
    low, high = _bound_lead(first, second, level), -_bound_lead(second, first, level)
    return (low, high) if sign > 0 else (-high, -low)


def _bound_lead(layers: Sequence[Quantity], others: Sequence[Quantity], level: float) -> float:
    """Return the lower bound of max(layers) − max(others).

    The critical value is the quantile of the largest z-score of the layers that may be best.
    Neighboring layers are correlated, so it is smaller than Bonferroni's.
    """
    screening_rate = SCREENING_FRACTION * (1 - level) * (len(layers) > 1)
    best = max(layers, key=lambda quantity: quantity.value)
    threshold = -ndtri(screening_rate / len(layers))
    layers = [q for q in layers if q is best or (best - q).value <= threshold * (best - q).error]
    level += screening_rate
    best_other = max(others, key=lambda quantity: quantity.value)
    shared = np.array([(layer - best_other).shared for layer in layers])
    covariance = shared @ shared.T + np.diag([layer.own_variance for layer in layers])
    covariance += best_other.own_variance
    draws = np.random.default_rng(0).multivariate_normal(
        np.zeros(len(layers)), covariance, SIMULATION_COUNT, check_valid="ignore"
    )
    z_scores = draws / np.sqrt(covariance.diagonal() + np.finfo(float).tiny)
    quantile = np.quantile(z_scores.max(axis=1), level)
    critical_value = np.clip(quantile, ndtri(level), ndtri(1 - (1 - level) / len(layers)))
    leads = ([layer - other for other in others] for layer in layers)
    return float(max(min(d.value - critical_value * d.error for d in row) for row in leads))


def best_layer(view: View, metric: str) -> Quantity:
    """Marked as picked from all the layers that cannot be told from it."""
    ranking = rank_layers(view, metric)
    best = view.quantities(metric)[view.layers.index(ranking.layer[0])]
    return best.among(max(1, int((ranking.gap_low == 0).sum())))
