"""Sends a checkpoint's main metrics to an experiment tracker."""

from typing import Any

import pandas as pd

from tgo.errors import TgoError
from tgo.formats.results import Results


def scalars(rows: pd.DataFrame, metrics: list[str]) -> dict[str, float]:
    """By `tgo/METRIC/LAYER`, with the set and labelling after it where there are several."""
    shown = rows[rows.metric.isin(metrics)].dropna(subset="value")
    keys = [column for column in ("metric", "layer", "set", "labelling") if column in rows]
    names = ("/".join(["tgo", *row]) for row in shown[keys].itertuples(index=False))
    return dict(zip(names, shown.value.tolist(), strict=True))


def log_rows(tracker: Any, measured: Results) -> None:
    """Of tgo's many metrics, those in the summary; of a few chosen ones, all."""
    manifest, rows = measured.manifest, measured.geometry
    chosen = manifest.params["measure"]["metrics"] is not None
    minor = {name for name, info in manifest.metrics.items() if not (chosen or info.tier)}
    metrics = [name for name in rows.metric.unique() if name not in minor]
    values, epoch = scalars(rows, metrics), float(rows.epoch.iloc[0])
    if hasattr(tracker, "add_scalar"):  # TensorBoard counts in whole steps
        step = int(epoch) if epoch.is_integer() else int(rows.step.iloc[0])
        for name, value in values.items():
            tracker.add_scalar(name, value, step)
    elif hasattr(tracker, "log_metric"):  # DVCLive, whose step the training loop advances
        for name, value in values.items():
            tracker.log_metric(name, value)
    elif callable(tracker):
        tracker(values)
    else:
        raise TgoError("`log` should be DVCLive's Live, TensorBoard's SummaryWriter or a function.")
