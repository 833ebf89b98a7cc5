"""Computes every metric on a device and on the CPU, and names those that differ."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch

from tgo.adapters.adapter import adapt
from tgo.doctor.checks import Check, time_job
from tgo.dynamics.checkpoint import Draw, measure_dynamics, snapshot
from tgo.dynamics.params import DynamicsParams
from tgo.errors import listing
from tgo.extract.extractor import Extractor
from tgo.extract.params import ExtractParams
from tgo.formats.features import FeaturesManifest, HeldFeatures
from tgo.formats.manifest import CLASS, HELD_OUT, Time
from tgo.measure.params import MeasureParams
from tgo.measure.plan import Plan
from tgo.measure.run import measure_in_memory

SAMPLE_COUNT, CLASS_COUNT, GRADIENT_SAMPLE_COUNT = 200, 4, 16
MODEL_OPTIONS = {"img_size": 16, "patch_size": 4, "depth": 3, "embed_dim": 24}
GEOMETRY_TOLERANCE = 1e-4  # CKA and SVCCA take a float32 product; the others agree far better
DYNAMICS_TOLERANCE = 2e-2  # twice the residual at which Lanczos stops
MIN_MAGNITUDE = 1e-3  # differences between smaller values are taken relative to this


def check_metrics(device: torch.device) -> Iterator[Check]:
    """Yield one check for the metrics of features, and one for those of gradients."""
    torch.manual_seed(0)
    options: dict[str, Any] = MODEL_OPTIONS | {"num_classes": CLASS_COUNT}
    model = timm.create_model("vit_tiny_patch16_224", **options).eval()
    labels = torch.arange(SAMPLE_COUNT) % CLASS_COUNT
    images = torch.randn(SAMPLE_COUNT, 3, 16, 16) + torch.randn(CLASS_COUNT, 3, 1, 1)[labels] / 4
    if device.type == "cuda":  # other devices leave the geometry to the CPU
        geometry_fn = partial(_measure_geometry, _extract_features(model, images, labels))
        yield _compare_tables("Every metric of features", geometry_fn, device, GEOMETRY_TOLERANCE)
    draw = Draw(images[:GRADIENT_SAMPLE_COUNT], labels[:GRADIENT_SAMPLE_COUNT])
    dynamics_fn = partial(_measure_dynamics, model, draw)
    yield _compare_tables("Every metric of gradients", dynamics_fn, device, DYNAMICS_TOLERANCE)


def _compare_tables(
    name: str, table_fn: Callable[[str], pd.DataFrame], device: torch.device, tolerance: float
) -> Check:
    """Compare the `value` columns of the geometry tables that `table_fn(device_name)` returns."""
    try:
        actual, seconds = time_job(partial(table_fn, str(device)))
    except RuntimeError as error:
        return Check(name, np.nan, np.nan, np.nan, tolerance, str(error).splitlines()[0])
    expected, reference_seconds = time_job(partial(table_fn, "cpu"))
    actual, expected = (t.set_index(["metric", "layer"]).value for t in (actual, expected))
    actual, expected = actual.align(expected)
    errors = (actual - expected).abs() / expected.abs().clip(lower=MIN_MAGNITUDE)
    errors = errors.mask(actual.isna() != expected.isna(), np.inf)
    names = listing(errors[errors > tolerance].index.unique("metric"))
    message = names and f"the values of {names} differ from the CPU's."
    return Check(name, seconds, reference_seconds, float(errors.max()), tolerance, message)


def _extract_features(model: Any, images: torch.Tensor, labels: torch.Tensor) -> HeldFeatures:
    extractor = Extractor(adapt(model), ExtractParams())
    arrays_by_key = extractor.extract([images])
    class_names = [str(index) for index in range(CLASS_COUNT)]
    manifest = FeaturesManifest(places=extractor.places(), labellings={CLASS: class_names})
    arrays = {manifest.path(HELD_OUT, key): values for key, values in arrays_by_key.items()}
    shapes = {path: values.shape for path, values in arrays.items()}
    columns = manifest.columns(HELD_OUT, None, {CLASS: labels.numpy()})
    return HeldFeatures(manifest.replace(shapes=shapes), arrays, columns)


def _measure_geometry(features: HeldFeatures, device: str) -> pd.DataFrame:
    return measure_in_memory(Plan(features, MeasureParams(), device)).geometry


def _measure_dynamics(model: Any, draw: Draw, device: str) -> pd.DataFrame:
    previous_weights = {name: 0.5 * weight for name, weight in snapshot(model).items()}
    adapter = adapt(copy.deepcopy(model).to(device))
    params, time = DynamicsParams(lanczos_steps=4), Time(epoch=1, step=1)
    part = measure_dynamics(adapter, adapter.inner_layers(), draw, params, time, previous_weights)
    return part.tables["geometry"]
