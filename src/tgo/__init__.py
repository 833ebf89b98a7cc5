"""tgo shows when and where a vision model learns its classes."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tgo.api.callbacks.for_lightning import LightningCallback as LightningCallback
    from tgo.api.callbacks.for_transformers import TransformersCallback as TransformersCallback
    from tgo.api.observation import Observation, load
    from tgo.api.observe import observe
    from tgo.api.recorder import Recorder, observe_model
    from tgo.errors import TgoError
    from tgo.geometry.estimate import Estimate, Undefined
    from tgo.geometry.registry import metric

# The callbacks are left out, because `import *` would need their frameworks.
__all__ = [
    "Estimate",
    "Observation",
    "Recorder",
    "TgoError",
    "Undefined",
    "load",
    "metric",
    "observe",
    "observe_model",
]

# Each name is imported on first use, so that `import tgo` loads no heavy library.
_HOMES = {
    "Estimate": "tgo.geometry.estimate",
    "LightningCallback": "tgo.api.callbacks.for_lightning",
    "TransformersCallback": "tgo.api.callbacks.for_transformers",
    "Undefined": "tgo.geometry.estimate",
    "metric": "tgo.geometry.registry",
    "Observation": "tgo.api.observation",
    "Recorder": "tgo.api.recorder",
    "TgoError": "tgo.errors",
    "load": "tgo.api.observation",
    "observe": "tgo.api.observe",
    "observe_model": "tgo.api.recorder",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tgo' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
