"""The list of metrics. Tables, figures, the report and the property tests all read it."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeVar

from tgo.errors import TgoError, listing
from tgo.formats.metric_info import MetricInfo, Shape
from tgo.geometry.backend import (
    to_numpy,
)

Change = Literal["order", "names", "shift", "rotation", "scale"]
F = TypeVar("F", bound=Callable[..., Any])

BUILT_IN = "tgo.geometry.metrics"
FIRST_FAMILIES = ("accuracy", "separation", "local")


@dataclass(frozen=True)
class Metric:
    name: str
    function: Callable[..., Any]
    info: MetricInfo
    changes_with: tuple[Change, ...]
    uses_labels: bool
    needs_classes: bool
    uses_neighbors: bool
    takes_arrays: bool
    supports_array_api: bool

    def compute(self, subject: Any) -> Any:
        if self.takes_arrays:
            return self.function(to_numpy(subject.points).copy(), subject.sample.codes.copy())
        needs_host = not self.supports_array_api and self.info.shape != "tokens"
        return self.function(subject.to_host() if needs_host else subject)


_METRICS: dict[str, Metric] = {}


def metric(
    label: str,
    shape: Shape = "layer",
    changes_with: tuple[Change, ...] = (),
    needs_classes: bool = False,
    uses_neighbors: bool = False,
    uses_labels: bool = True,
    supports_array_api: bool = False,
    **info: Any,
) -> Callable[[F], F]:
    """Registers a function under its name. It returns a float or an `Estimate`.

    shape: what it takes: one layer's `Cloud`, a `Pair` of layers, one layer's `Tokens` or a
        block's `Step`. A function of two arguments gets one layer's features and class numbers.
    changes_with: what alters its value. It is tested to be invariant to the rest.
    needs_classes: it is undefined for fewer than two classes.
    uses_neighbors: it reads the neighbour graphs. A pair metric then gets no principal axes.
    uses_labels: False if it can be computed without any, and on unlabelled images too.
    supports_array_api: its `Cloud`, `Pair` or `Step` may hold torch tensors on a GPU. Otherwise it
        gets a copy with NumPy arrays.
    info: more fields of `MetricInfo`, such as `better="higher"` or `bounds=(0, 1)`.
    """
    if not isinstance(label, str):
        raise TgoError('Give the metric a label: @tgo.metric("My metric").')

    def register(function: F) -> F:
        name = function.__name__
        if not function.__module__.startswith(BUILT_IN):
            _load_built_in()
            if name in _METRICS and _METRICS[name].function.__module__.startswith(BUILT_IN):
                raise TgoError(f"tgo has a metric named {name} already. Rename your function.")
        about = " ".join((function.__doc__ or "").split("\n\n")[0].split())
        facts = {"scale_free": "scale" not in changes_with} | info
        if shape == "pair":
            facts["matrix"] = "layers"
        parameters = inspect.signature(function).parameters.values()
        _METRICS[name] = Metric(
            name,
            function,
            MetricInfo(label=label, about=about, shape=shape, **facts),
            changes_with,
            uses_labels and shape in ("layer", "step"),
            needs_classes,
            uses_neighbors,
            takes_arrays=sum(p.default is p.empty for p in parameters) == 2,
            supports_array_api=supports_array_api,
        )
        return function

    return register


def select(names: Sequence[str] | None = None) -> list[Metric]:
    """The named metrics, or all: those in `metrics/`, then the user's own."""
    order = _load_built_in()
    known = sorted(_METRICS.values(), key=lambda m: order.get(m.function.__module__, len(order)))
    if names is None:
        return known
    if unknown := [name for name in names if name not in _METRICS]:
        raise TgoError(
            f"measure.metrics names {listing(map(repr, unknown))}, but should choose from "
            f"{', '.join(metric.name for metric in known)}."
        )
    return [_METRICS[name] for name in dict.fromkeys(names)]


@cache
def _load_built_in() -> dict[str, int]:
    """Imports every family. Returns each module's place in the tables."""
    found = [m.name for m in pkgutil.iter_modules(importlib.import_module(BUILT_IN).__path__)]
    modules = [f"{BUILT_IN}.{family}" for family in dict.fromkeys([*FIRST_FAMILIES, *found])]
    for module in modules:
        importlib.import_module(module)
    return {module: place for place, module in enumerate(modules)}
