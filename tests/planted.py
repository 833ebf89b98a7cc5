"""Results with known answers, built without training anything."""

from itertools import product

import numpy as np
import pandas as pd

from tgo.formats.manifest import Time, by_own_names
from tgo.formats.results import TABLES, Part, Results, ResultsManifest
from tgo.geometry.registry import select
from tgo.publish.view import View

METRICS = {
    metric.name: metric.info.replace(shape="layer")
    for metric in select()
    if metric.info.tier in ("overview", "headline")
    or metric.name in ("effective_rank", "within_effective_rank", "intrinsic_dimension", "cka")
}


def through(*points):
    """A piecewise linear function from x, y, x, y, …"""
    return lambda x: np.interp(x, points[::2], points[1::2])


def planted(shapes, epochs=100, depth=12, noise=0.005, seed=0, spread=0.0, params=None):
    """`shapes[metric]` maps (share of training, block number) to a value. The rest stay at 1."""
    rng = np.random.default_rng(seed)
    layers = ["patch_embed", *(f"block_{n:02d}" for n in range(1, depth + 1)), "final"]
    done, block = np.meshgrid(np.linspace(0, 1, epochs + 1), np.arange(depth + 2), indexing="ij")
    places = pd.DataFrame(product(range(epochs + 1), layers), columns=["step", "layer"])
    tables, class_tables, names = [], [], [f"class {n}" for n in range(30)]
    for metric in METRICS:
        shape = shapes.get(metric, lambda t, b: 1.0)
        value = (shape(done, block) + noise * rng.standard_normal(done.shape)).ravel()
        bounds = {"low": value - 1.96 * noise, "high": value + 1.96 * noise, "chance": np.nan}
        tables.append(places.assign(epoch=places.step, metric=metric, value=value, **bounds))
    for metric in ("local_participation_ratio", "local_pca_rank"):
        value = 10 * np.exp(np.hypot(spread, noise) * rng.standard_normal(len(names)))
        factor = np.exp(1.96 * noise)
        rows = {"class": names, "value": value, "low": value / factor, "high": value * factor}
        when = {"epoch": epochs, "step": epochs, "layer": "final", "metric": metric}
        class_tables.append(pd.DataFrame(rows | when))
    manifest = ResultsManifest(
        places=by_own_names(layers),
        labellings={"class": names},
        checkpoints=[Time(epoch=e, step=e) for e in range(epochs + 1)],
        metrics=METRICS,
        data_hash="same",
        params=params or {"model": {"name": "planted", "from_scratch": True}},
    )
    geometry, classes = (
        pd.concat(parts).assign(n=100, note="")[TABLES[name]]
        for name, parts in (("geometry", tables), ("classes", class_tables))
    )
    part = Part({"geometry": geometry, "classes": classes}, {"labels": np.arange(len(names))})
    return View(Results.of(manifest, part))
