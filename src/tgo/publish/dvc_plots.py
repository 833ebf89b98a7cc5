"""The data behind `dvc plots`: JSON records, because in CSV an empty cell would plot as 0."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from tgo.publish.view import View, number


def write_plot_data(view: View, folder: Path) -> None:
    for group in ("headline", "other"):
        (folder / group).mkdir(parents=True, exist_ok=True)
    for part in view.parts:
        for metric in part.metrics:
            group = "headline" if metric in view.down_to("headline") else "other"
            _write(folder / group / f"{metric}.json", _records(part, metric))
    log = [
        {"epoch": row.epoch, "series": series, "value": number(getattr(row, key))}
        for row in view.manifest.log
        for key, series in (("loss", "Training loss"), ("held_out_accuracy", "Held-out accuracy"))
    ]
    # DVC cannot plot an empty file, which is what a run without training would leave.
    _write(folder / "training.json", log or [{"epoch": 0, "series": "No training", "value": None}])


def _records(view: View, metric: str) -> list[dict[str, Any]]:
    """All with the same keys: DVC drops a file whose first record lacks one."""
    grid = vars(view.grids[metric])
    fields = {name: values for name, values in grid.items() if np.isfinite(values).any()}
    return [
        {"epoch": float(epoch), "layer": layer, "depth": number(view.depths[column], 3)}
        | {name: number(values[row, column], 4) for name, values in fields.items()}
        for row, epoch in enumerate(view.times)
        for column, layer in enumerate(view.layers[: view.last_layer(metric) + 1])
    ]


def _write(path: Path, records: list[dict[str, Any]]) -> None:
    # A record per line keeps git's diffs readable.
    lines = (json.dumps(record, separators=(",", ":")) for record in records)
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n")
