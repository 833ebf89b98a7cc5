"""Checks what users pass as features and labels."""

from typing import Any

import numpy as np

from tgo.errors import TgoError
from tgo.geometry.backend import (
    Array,
    Device,
    get_namespace,
    is_numpy,
    to_device,
    to_numpy,
)
from tgo.limits import check_layer


def as_points(features: Any, layer: str, rows: int, device: Device = None) -> Array:
    """Validate one layer's (rows, feature_count) features, and return them on `device`."""
    is_float_tensor = hasattr(features, "is_floating_point") and features.is_floating_point()
    points = features if device and is_float_tensor else to_numpy(features)
    check_layer(tuple(points.shape), layer)
    if is_numpy(points) and points.dtype.kind not in "fiub":
        raise TgoError(f"Layer {layer} holds {points.dtype}, but should hold real numbers.")
    if len(points) != rows:
        raise TgoError(f"Layer {layer} has {len(points):,} rows, but there are {rows:,} labels.")
    if device and is_numpy(points) and points.dtype not in (np.float16, np.float32, np.float64):
        points = points.astype(np.float64)  # torch lacks some integer types and byte orders
    points = to_device(points, device)
    if not (finite_mask := get_namespace(points).isfinite(points)).all():
        row = to_numpy(finite_mask.all(axis=1)).argmin()
        raise TgoError(f"Layer {layer} has NaN or infinity in row {row} (counting from 0).")
    return points


def as_labels(labels: Any) -> np.ndarray:
    # As objects, or NumPy would turn a NaN among names into the class "nan".
    values = np.array(labels, object) if isinstance(labels, list | tuple) else to_numpy(labels)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1 or not len(values):
        raise TgoError(f"The labels have shape {values.shape}, but should be one class per image.")
    if values.dtype.kind in "OTf":
        import pandas as pd

        if (missing := pd.isna(values)).any():
            raise TgoError(
                f"The label in row {missing.argmax()} (counting from 0) is missing. "
                "Write -1 for none."
            )
        values = np.array(values.tolist())
    if values.dtype.kind == "f":
        if (fractional := ~np.isfinite(values) | (values != np.round(values))).any():
            raise TgoError(
                f"The label in row {fractional.argmax()} is {values[fractional][0]}, but labels "
                "should be whole numbers or names."
            )
        return values.astype(np.int64)
    return np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values


def as_text(values: Any) -> list[str]:
    return [v.decode() if isinstance(v, bytes) else str(v) for v in to_numpy(values).tolist()]
