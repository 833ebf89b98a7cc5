"""Curves of a group of runs: means and intervals over its seeds."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from tgo.compare.runs import Group
from tgo.publish.view import Grid


def shared_metrics(groups: list[Group]) -> list[str]:
    views = [run.view for group in groups for run in group.runs]
    names = [name for part in views[0].parts for name in part.metrics]
    return [name for name in names if all(name in view.having(name).metrics for view in views)]


def pooled(group: Group, metric: str) -> Grid:
    """The mean over seeds with Student's 95% interval, cut to what the metric can be.

    A single run keeps its own interval, over images.
    """
    grids = [run.view.having(metric).grids[metric] for run in group.runs]
    if len(grids) == 1:
        return grids[0]
    values = np.stack([grid.value for grid in grids])
    margin = stdtrit(len(grids) - 1, 0.975) * values.std(axis=0, ddof=1) / np.sqrt(len(grids))
    mean, chance = values.mean(axis=0), np.mean([grid.chance for grid in grids], axis=0)
    least, most = group.runs[0].view.info(metric).bounds
    return Grid(
        mean, np.clip(mean - margin, least, None), np.clip(mean + margin, None, most), chance
    )


def curves(groups: list[Group]) -> pd.DataFrame:
    tables = []
    for group in groups:
        for metric in shared_metrics(groups):
            view = group.runs[0].view.having(metric)
            places = {
                "epoch": np.repeat(view.times, len(view.layers)),
                "layer": np.tile(view.layers, len(view.times)),
                "depth": np.tile(view.depths, len(view.times)),
            }
            fields = {name: values.ravel() for name, values in vars(pooled(group, metric)).items()}
            about = {"group": group.label, "seeds": len(group.runs), "metric": metric}
            tables.append(pd.DataFrame(about | places | fields))
    return pd.concat(tables, ignore_index=True)
