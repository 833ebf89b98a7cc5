"""Reads safetensors, and torch's files by its weights-only loader, which runs no code of theirs."""

import argparse
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from tgo.errors import TgoError

# Plain data that training scripts store beside the weights: their arguments and NumPy scores.
HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    np.float64(0).__reduce__()[0],
    (np.float64(0).__reduce__()[0], "numpy.core.multiarray.scalar"),
    *(type(np.dtype(kind)) for kind in "?bBhHiIlLqQefdFDSU"),  # not "O", which is pickled
]


class Skipped:
    """Stands in for any other object in the file, such as a path or a configuration."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def _plain_dict(*_: object) -> OrderedDict[Any, Any]:
    return OrderedDict()


def _plain_list(*_: object) -> list[Any]:
    return []


def _stand_in(name: str) -> Any:
    """The loader fills only real dicts and lists."""
    if name.lower().endswith("dict"):
        return _plain_dict
    return _plain_list if name == "collections.deque" else Skipped


def read_tensors(path: Path) -> Any:
    """Tensors are mapped, not read, so looking into a file costs little."""
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        is_zip = zipfile.is_zipfile(path)
        with torch.serialization.safe_globals(HARMLESS):
            names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
            stand_ins: list[Any] = [(_stand_in(name), name) for name in names]
            with torch.serialization.safe_globals(stand_ins):
                return torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except Exception:  # torch's own message advises loading the file unsafely
        raise TgoError(
            f"{path} cannot be read as weights or tensors. It is damaged, or it holds Python "
            "objects, which tgo never loads. Save plain tensors, such as `model.state_dict()`."
        ) from None
