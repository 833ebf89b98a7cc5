"""Which layer is best, and which is the earliest that is equivalent to it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import ndtri

from tgo.formats.results import PROBE
from tgo.publish.answer import Answer, format_estimate, format_metric_name, make_answer
from tgo.publish.quantity import Z
from tgo.publish.ranking import UNRANKABLE_REASONS, has_too_few_groups, is_at_chance, rank_layers
from tgo.publish.view import View

# For a fraction, such as an accuracy, it is absolute. Otherwise it is relative to the best value.
EQUIVALENCE_MARGIN = 0.03


def iter_layer_answers(view: View, metric: str) -> Iterator[Answer]:
    if reason := UNRANKABLE_REASONS.get(metric):
        if PROBE in view.grids:  # there are labels, but the probe is undefined
            reason = f"the probe is undefined ({view.rows_of(PROBE).note.iloc[-1]})"
        yield make_answer(view, "best_layer", f"No layer can be called best: {reason}.")
        return
    if has_too_few_groups(view, metric):
        sentence = "There are too few groups to tell whether any layer is above chance."
        yield make_answer(view, "best_layer", sentence)
        return
    ranking, name = rank_layers(view, metric), format_metric_name(view, metric)
    best = ranking.iloc[0]
    chance = view.grids[metric].chance[-1, view.layers.index(best.layer)]
    # The highest of several tied layers is biased upward.
    tied_count = max(1, int((ranking.gap_low == 0).sum()))
    widening = ndtri(1 - 0.025 / tied_count) / Z
    bounds = best.value + widening * (np.array([best.low, best.high]) - best.value)
    low, high = np.clip(bounds, *view.info(metric).bounds)
    estimate = f"{name} {format_estimate(best.value, low, high)}"
    estimate += f", where chance is {chance:.3g}." if np.isfinite(chance) else "."
    if is_at_chance(view, metric):
        subject = "the highest has" if view.layers[1:] else f"{best.layer} has"
        yield make_answer(view, "best_layer", f"No layer is above chance: {subject} {estimate}")
        return
    subject = "The best layer is" if view.layers[1:] else "The one layer is"
    sentence = f"{subject} {best.layer}: {estimate}"
    if tied_count > 1:
        sentence += f" The interval allows for choosing among {tied_count} tied layers."
    yield make_answer(view, "best_layer", sentence, best.value, low, high, best.layer)
    if view.layers[1:] and view.manifest.ordered and np.isfinite(best.low):
        yield _answer_earliest_layer(view, metric, ranking.set_index("layer"))


def _answer_earliest_layer(view: View, metric: str, ranking: pd.DataFrame) -> Answer:
    """Test the layers up to the best for non-inferiority to every other, at 5% over all."""
    best_layer, info = ranking.index[0], view.info(metric)
    quantities = {q.at: q for q in view.quantities(metric) if np.isfinite(q.value)}
    candidates = [
        name for name in view.layers[: view.layers.index(best_layer) + 1] if name in quantities
    ]
    margin = EQUIVALENCE_MARGIN * (1 if info.bounds == (0, 1) else abs(ranking.value.iloc[0]))
    sign, z_score = -1 if info.better == "lower" else 1, ndtri(1 - 0.05 / len(candidates))

    def bound_gap(layer: str) -> float:
        gaps = (
            (other - quantities[layer]) * sign
            for name, other in quantities.items()
            if name != layer
        )
        return float(max([0, *(gap.value + z_score * gap.error for gap in gaps)]))

    layer = next((name for name in candidates if bound_gap(name) <= margin), None)
    tied_layer = next(name for name in candidates if ranking.gap_low[name] == 0)
    if layer is None or (layer == best_layer != tied_layer):
        row = ranking.loc[tied_layer]
        sentence = (
            f"There are too few images to tell the earliest layer that is within {margin:.3g} of "
            f"the best: {tied_layer} may be behind by up to {row.gap_high:.3g}."
        )
        return make_answer(view, "earliest_layer", sentence)
    row, high = ranking.loc[layer], bound_gap(layer)
    if layer != best_layer:
        sentence = (
            f"The earliest layer that is shown to be within {margin:.3g} of the best is {layer}: "
            f"it is behind by {format_estimate(row.gap, row.gap_low, high)}."
        )
    elif candidates[1:]:
        sentence = "Every earlier layer is significantly worse."
    else:
        sentence = "The best layer is also the earliest."
    return make_answer(view, "earliest_layer", sentence, row.gap, row.gap_low, high, layer)
