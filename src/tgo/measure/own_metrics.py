"""Loads the files in which users define metrics with `@tgo.metric`."""

import runpy
import sys
from pathlib import Path

import cloudpickle

from tgo.errors import TgoError

FOLDER = Path("src/my_metrics")


def load_own_metrics(path: Path) -> None:
    """Runs a Python file, or each in a folder. They may import the files beside them."""
    if not path.exists():
        raise TgoError(f"{path} does not exist.")
    folder = (path if path.is_dir() else path.parent).resolve()
    sys.path.append(str(folder))
    known = set(sys.modules)
    for file in sorted(path.glob("*.py")) if path.is_dir() else [path]:
        runpy.run_path(str(file), run_name=f"own_metrics_{file.stem}")
    # A worker could import an older copy of a helper, or none, so helpers travel with the metric.
    for module in [sys.modules[name] for name in set(sys.modules) - known]:
        origin = Path(getattr(module, "__file__", None) or "/")
        if origin.is_relative_to(folder) and "site-packages" not in origin.parts:
            cloudpickle.register_pickle_by_value(module)
