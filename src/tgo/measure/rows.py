"""Turns the metrics' outcomes into the tables and arrays of the results format."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from tgo.formats import pairing
from tgo.formats.manifest import Time
from tgo.formats.results import TABLES, Part, ResultsManifest
from tgo.geometry.intervals import Z
from tgo.geometry.outcome import Outcome

Outcomes = dict[str, Outcome]  # by metric
INTERVALS_NOT_OVER_SAMPLES = ("hessian_bottom", "hessian_trace", "sharpness")


def as_part(outcomes: Mapping[str, Outcomes], time: Time, classes: list[str]) -> Part:
    """`outcomes` are by layer."""
    flat = [(layer, *item) for layer, metrics in outcomes.items() for item in metrics.items()]
    epoch = np.nan if time.epoch is None else time.epoch
    rows = [(epoch, time.step, layer, name, *outcome.row) for layer, name, outcome in flat]
    tables = {"geometry": pd.DataFrame(rows, columns=TABLES["geometry"])} if rows else {}
    per_class = [
        {"layer": [layer] * len(classes), "metric": [name] * len(classes), "class": classes}
        | outcome.per_class
        for layer, name, outcome in flat
        if outcome.per_class
    ]
    if per_class:
        columns = {key: np.concatenate([part[key] for part in per_class]) for key in per_class[0]}
        table = pd.DataFrame(columns).assign(epoch=epoch, step=time.step)
        tables["classes"] = table[TABLES["classes"]]
    arrays = {
        f"{name}/{time.step}/{layer}": outcome.matrix.astype(np.float32)
        for layer, name, outcome in flat
        if outcome.matrix is not None
    }
    return Part(tables, arrays)


def signatures(
    outcomes: Mapping[str, Outcomes],
    time: Time,
    buckets: csr_array,
    labelled: np.ndarray,
    group_ids: np.ndarray | None,
) -> Part:
    """For each metric that has influences, a signature per layer. NaN where it is undefined."""
    arrays: dict[str, np.ndarray] = {}
    of_labelled = buckets[:, labelled]
    for position, metrics in enumerate(outcomes.values()):
        for name, (row, _, _, influence) in metrics.items():
            if influence is not None:
                blank = np.full((len(outcomes), pairing.BUCKETS + 1), np.nan, np.float32)
                is_complete = len(influence) == len(labelled)
                own = buckets if is_complete else of_labelled
                groups = group_ids if is_complete or group_ids is None else group_ids[labelled]
                variance = ((row.high - row.low) / (2 * Z)) ** 2
                key = f"{pairing.PREFIX}/{name}/{time.step}"
                arrays.setdefault(key, blank)[position] = pairing.signature(
                    own, influence, variance, groups
                )
    return Part(arrays=arrays)


def remove_sample_intervals(dynamics: Part, group_ids: np.ndarray | None) -> Part:
    """With groups, drop the intervals of gradients and curvature that are taken over samples."""
    if group_ids is None or len(np.unique(group_ids)) == len(group_ids) or not dynamics.tables:
        return dynamics
    table = dynamics.tables["geometry"].copy()
    mask = table.low.notna() & ~table.metric.isin(INTERVALS_NOT_OVER_SAMPLES)
    table.loc[mask, ["low", "high"]] = np.nan
    table.loc[mask, "note"] = "no interval: it assumes independent samples, and these are grouped"
    return replace(dynamics, tables={**dynamics.tables, "geometry": table})


def keyed(part: Part, manifest: ResultsManifest, set_: str, labelling: str) -> Part:
    """Marks the rows and arrays as those of one set and labelling."""
    keys, prefix = manifest.keys(set_, labelling), manifest.prefix(set_, labelling)
    return Part(
        {name: rows.assign(**keys)[manifest.columns(name)] for name, rows in part.tables.items()},
        {prefix + name: values for name, values in part.arrays.items()},
        {prefix + name: values for name, values in part.notes.items()},
    )
