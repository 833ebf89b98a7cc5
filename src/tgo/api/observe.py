"""Measures features that are already in memory."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tgo.api.held import Given, held_features, with_main
from tgo.api.observation import Observation
from tgo.dynamics.metrics import METRICS
from tgo.dynamics.params import THOROUGH, DynamicsParams
from tgo.errors import TgoError
from tgo.formats.manifest import TRAIN
from tgo.geometry.registry import select
from tgo.measure.params import MeasureParams
from tgo.measure.plan import Plan
from tgo.measure.run import measure_in_memory


def observe(
    features: Any,
    labels: Any = None,
    *,
    ids: Any = None,
    groups: Any = None,
    sets: Mapping[str, tuple[Any, ...]] | None = None,
    metrics: Sequence[str] | None = None,
    protocol: str = "default",
    uncertainty: bool = True,
    seed: int = 0,
    probe: str = "ridge",
    train: tuple[Any, ...] | None = None,
    device: Any = None,
) -> Observation:
    """Measures the class geometry of one layer or of several.

    features: an images × features array or tensor, or a dict of them by layer, shallowest first.
    labels: one class per image, as whole numbers or names, with -1 for none; or a dict of such
        labellings. Without any, the metrics that need none are measured.
    ids: a name for each image. By default, its row.
    groups: for each image, its patient, clip or other source. Images of one group are held out
        together, and intervals take the group as the unit.
    sets: further images to measure, by name, each as (features, labels), optionally followed by
        ids (or None) and groups.
        Their probes are fitted on the set named "train", or else on the main images.
    metrics: names to compute; all by default.
    protocol: "default", or "paper" for the authors' choices.
    uncertainty: whether to add 95% intervals, chance levels and the sample-size curve.
    probe: "ridge" or "logistic".
    train: features and labels for the probe to be fitted on, which are not measured themselves.
    device: "cpu", "cuda", "cuda:N" or a `torch.device`; or "auto" for a GPU if the layers are large
        enough to gain from it. By default, the device of `features`.
    """
    options = {"protocol": protocol, "uncertainty": uncertainty, "seed": seed, "probe": probe}
    params = measure_params(sets or (), metrics=metrics, **options)
    given = with_main((features, labels, ids, groups), sets)
    if train is not None:
        given, params = given | {TRAIN: train}, params.model_copy(update={"probe_fit": "train"})
    if wrong := [name for name, own in given.items() if not isinstance(own, tuple | list)]:
        raise TgoError(f"The set {wrong[0]} should be (features, labels).")
    held = held_features({name: Given(*own) for name, own in given.items()})
    choice = _get_input_device(held.arrays.values()) if device is None else str(device)
    return Observation(measure_in_memory(Plan(held, params, choice)))


def _get_input_device(layers: Iterable[Any]) -> str:
    return next((str(layer.device) for layer in layers if getattr(layer, "is_cuda", False)), "cpu")


def measure_params(sets: Collection[str] = (), **options: Any) -> MeasureParams:
    if (metrics := options.get("metrics")) is not None:
        options["metrics"] = [metrics] if isinstance(metrics, str) else list(metrics)
    if isinstance(options.get("seed"), np.integer):
        options["seed"] = int(options["seed"])
    fitted = {"probe_fit": "train", "train_too": True} if TRAIN in sets else {}
    params = MeasureParams.parse(options | fitted)
    if needy := [name for name in params.metrics or [] if name in METRICS]:
        raise TgoError(f"{needy[0]} needs the model itself, and not only its features.")
    select(params.metrics)  # a wrong name shows before any work is done
    return params


def split_metrics(
    metrics: Sequence[str] | None, dynamics: bool | Mapping[str, Any]
) -> tuple[list[str] | None, DynamicsParams | None]:
    """Those of the features, and the settings for those that need a backward pass, if any do."""
    names = [metrics] if isinstance(metrics, str) else metrics
    named = [name for name in names or [] if name in METRICS]
    others = None if names is None else [name for name in names if name not in METRICS]
    if not (named or dynamics):
        return others, None
    changes = dict(dynamics) if isinstance(dynamics, Mapping) else {}
    return others, DynamicsParams.parse(
        THOROUGH.model_dump() | {"metrics": named or None} | changes
    )
