"""Which measures of attention, gradients and curvature move with the separation of classes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tgo.publish.view import View

FEWEST_CHECKPOINTS = 5
CLEARLY = 0.85  # a rank correlation that five unrelated points reach one time in twelve


class Together(NamedTuple):
    metric: str
    label: str
    first: float
    last: float
    correlation: float
    checkpoints: int


def course(view: View, metric: str) -> pd.Series:
    """By time: the whole model's value, or else the mean over the blocks that have one."""
    values = view.grids[metric].value
    of_blocks = np.isfinite(values).any(axis=0) & np.array(
        [role != "embedding" for role in view.roles]
    )
    columns = [view.main] if view.of_model else of_blocks
    return pd.DataFrame(values[:, columns], view.times).mean(axis=1, skipna=False).dropna()


def moving_together(view: View) -> list[Together]:
    """By Spearman's correlation with the metric that ranks layers, the strongest first."""
    if (ranked := view.results.ranked_by) is None or not view.classes:
        return []
    separation, found = pd.Series(view.grids[ranked].value[:, view.main], view.times), []
    for part in view.parts:
        for metric in (name for name in part.metrics if part.info(name).explains):
            both = pd.concat([course(part, metric), separation], axis=1).dropna()
            if len(both) >= FEWEST_CHECKPOINTS and (both.nunique() > 1).all():
                (first, last), correlation = both.iloc[[0, -1], 0], both.rank().corr().iloc[0, 1]
                found.append(
                    Together(metric, part.label(metric), first, last, correlation, len(both))
                )
    return sorted(found, key=lambda each: -abs(each.correlation))


def in_words(found: list[Together]) -> str:
    along = [each.label.lower() for each in found if each.correlation >= CLEARLY]
    against = [each.label.lower() for each in found if each.correlation <= -CLEARLY]
    parts = [
        f"These moved {way} the separation of the classes: {', '.join(names)}. "
        for way, names in (("with", along), ("against", against))
        if names
    ]
    if not parts:
        return "None of these measures moved steadily with the separation of the classes."
    text = "".join(parts).replace("hessian", "Hessian").replace("fisher", "Fisher")
    return f"{text}Moving together is no sign of a cause: almost everything moves during training."
