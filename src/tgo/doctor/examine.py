"""Prints the installation, and the outcome of each check."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_info

from tgo.compute import ComputeParams, granted_cores
from tgo.doctor.checks import Check, compared, model_checks
from tgo.doctor.metrics import check_metrics
from tgo.errors import TgoError, listing
from tgo.geometry.backend import to_device
from tgo.geometry.neighbors import nearest
from tgo.models.device import pick_device
from tgo.params import FILE

PACKAGES = ("tgo", "torch", "timm", "transformers", "numpy", "faiss-cpu", "faiss-gpu", "dvc")


def examine(choice: str | None) -> None:
    compute = (
        ComputeParams.load() if FILE.exists() and Path("src/tgo").is_dir() else ComputeParams()
    )
    choice = choice or compute.device
    compute = compute.model_copy(update={"device": choice})
    versions = _versions()
    blas = {own["internal_api"] for own in threadpool_info() if own["user_api"] == "blas"}
    spread = compute.spread()
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print(", ".join(f"{name} {number}" for name, number in versions.items()))
    print(f"{granted_cores()} cores, with {listing(sorted(blas))}")
    device = pick_device(choice)
    print(f"Models run on {_described(device, choice)}")
    print(f"Large layers are measured on {device if device.type == 'cuda' else 'the CPU'}")
    print(f"Training takes {spread.nodes} node(s) with {spread.processes} process(es)")

    print(f"\n{'Check':28}{'Here':>10}{'CPU':>10}{'Difference':>12}")
    faults = []
    for check in _checks(device):
        agrees = check.gap <= check.allowed
        if not agrees:
            faults.append(f"{check.name}: " + (check.error or "the numbers differ from the CPU's."))
        times = f"{check.seconds:8.3f} s{check.reference_seconds:8.3f} s"
        print(f"{check.name:28}{times}{check.gap:12.0e}  {'ok' if agrees else 'WRONG'}", flush=True)
    if {"faiss-cpu", "faiss-gpu"} <= versions.keys():
        faults.append("faiss-cpu and faiss-gpu overwrite each other. Remove both and install one.")
    if faults:
        raise TgoError("\n".join(faults))


def _versions() -> dict[str, str]:
    found = {}
    for name in PACKAGES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def _described(device: torch.device, choice: str) -> str:
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        return f"{device}: {card.name}, {card.total_memory / 1e9:.0f} GB"
    built = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    found = "as asked" if choice == "cpu" else f"with {torch.cuda.device_count()} CUDA GPUs found"
    return f"{device}, {found}. torch is built with {built}"


def _checks(device: torch.device) -> Iterator[Check]:
    yield from model_checks(device)
    if device != torch.device("cpu"):  # which would compare the same code with itself
        yield from check_metrics(device)
    points = np.random.default_rng(0).standard_normal((3000, 192))

    def by_numpy() -> np.ndarray:
        squares = (points**2).sum(axis=1) - 2 * points @ points.T
        return np.sort(np.argsort(squares)[:, 1:21])

    def by_tgo() -> np.ndarray:
        features = to_device(points, str(device) if device.type == "cuda" else None)
        return np.sort(nearest(features, [20]).found)

    yield compared("Nearest neighbours", by_tgo, by_numpy, 0)
