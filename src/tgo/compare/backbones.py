"""Ranks several models that were measured on the same images."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from tgo.formats.output_directory import OutputDirectory
from tgo.formats.results import Results
from tgo.formats.staging import create_staging_directory
from tgo.formats.tables import write_table
from tgo.publish.ranking import best_layer, gaps
from tgo.publish.view import View

BESIDE = ("logme", "rankme")
RANKING_FILE = "backbones.csv"


def rank_backbones(costs: Mapping[Path, float], output_directory: Path) -> pd.DataFrame:
    """By each one's best layer. `costs` has each folder of results with its seconds per image."""
    views = [View(Results.read(folder, all_classes=False)) for folder in costs]
    if (metric := views[0].results.ranked_by) is None:
        return _write_ranking(pd.DataFrame(), output_directory)
    best, rows = [best_layer(view, metric) for view in views], []
    for view, own, seconds in zip(views, best, costs.values(), strict=True):
        cell, grid = (-1, view.layers.index(own.at)), view.grids[metric]
        rows.append(
            {"model": view.manifest.params["model"]["name"], "layer": own.at, "metric": metric}
            | {"value": grid.value[cell], "low": grid.low[cell], "high": grid.high[cell]}
            | dict.fromkeys(("gap", "gap_low", "gap_high"))
            | {"last_layer": grid.value[-1, -1], "ms_per_image": 1000 * seconds}
            | {name: view.grids[name].value[cell] for name in BESIDE if name in view.grids}
        )
    table, sign = pd.DataFrame(rows), -1 if views[0].info(metric).better == "lower" else 1
    table[["gap", "gap_low", "gap_high"]] = gaps([own * sign for own in best])
    table = table.sort_values(["gap", "ms_per_image"]).reset_index(drop=True)
    return _write_ranking(table, output_directory)


def _write_ranking(table: pd.DataFrame, output_directory: Path) -> pd.DataFrame:
    """An empty `table` only removes the previous ranking."""
    with create_staging_directory(output_directory) as staged:
        if len(table):
            write_table(staged / RANKING_FILE, table)
        OutputDirectory(output_directory, "backbones").commit(staged)
    return table


def recommend(table: pd.DataFrame) -> str:
    best, level = table.iloc[0], table[table.gap_low == 0]
    sentence = f"{best.model} is best, at {best.layer}."
    if len(level) < 2:
        return sentence + (" The others are clearly behind." if len(level) else "")
    cheapest = level.sort_values("ms_per_image").iloc[0]
    return (
        f"{sentence} These images cannot tell it from {', '.join(level.model[1:])}; the fastest "
        f"among them is {cheapest.model}."
    )
