"""Follows the final norm's gain, and measures `final` again with that gain divided out."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import zarr
from safetensors.numpy import load_file

import tgo

METRICS = ["centroid_distance", "local_pca_rank", "fisher_ratio"]


def without_gain(repo: Path) -> pd.DataFrame:
    """A row per epoch: the gain's size and unevenness, and the metrics of (final − bias)/gain."""
    folder = repo / "models/checkpoints"
    entries = json.loads((folder / "checkpoints.json").read_text())["checkpoints"]
    store = zarr.open(repo / "features/features.zarr", mode="r")
    rows = []
    for index, entry in enumerate(entries):
        weights = load_file(folder / entry["file"])
        gain, bias = weights["norm.weight"], weights["norm.bias"]
        normed = (store["layers/final"][index] - bias) / gain
        seen = tgo.observe(normed, store["labels"][:], metrics=METRICS, uncertainty=False)
        size = {"gain": np.sqrt(np.mean(gain**2)), "unevenness": gain.std() / gain.mean()}
        values = seen.table.set_index("metric").value.to_dict()
        rows.append({"epoch": entry["epoch"]} | size | values)
    return pd.DataFrame(rows).set_index("epoch").loc[1:]
