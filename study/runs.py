"""Trains the study's runs, each in an experiment repo of its own and on one core."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from joblib import cpu_count
from ruamel.yaml import YAML

from tgo.project.presets import apply_preset
from tgo.project.scaffold import create

DECAYS = ("all", "matrices")
SEEDS = (0, 1, 2)
# The laptop preset on larger images. The decay again makes the sum of lr × decay 10.
CIFAR100: dict[str, dict[str, Any]] = {
    "data": {"sample": 5000},
    "model": {"width": 96, "patch": 8, "image_size": 32},
    "train": {"batch_size": 128, "weight_decay": 0.64},
}


class Run(NamedTuple):
    data: str
    decay: str
    seed: int
    folder: Path


def plan(root: Path, with_cifar100: bool) -> list[Run]:
    settings = [("fashion", decay, seed) for seed in SEEDS for decay in DECAYS]
    if with_cifar100:
        settings += [("cifar100", decay, SEEDS[0]) for decay in DECAYS]
    return [Run(*setting, root / "-".join(map(str, setting))) for setting in settings]


def train_all(runs: list[Run], cifar100: Path | None) -> None:
    """Finished work is kept, so this goes on where an earlier call stopped."""
    for run in runs:
        if not run.folder.exists():
            _create(run, cifar100)
    with ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(_reproduce, runs))


def _create(run: Run, cifar100: Path | None) -> None:
    create(run.folder)
    file, on_cifar100 = run.folder / "params.yaml", run.data == "cifar100"
    apply_preset("laptop", file, str(cifar100) if on_cifar100 else None)
    params = YAML().load(file)
    for section, values in (CIFAR100 if on_cifar100 else {}).items():
        params[section].update(values)
    params["train"].update(decay=run.decay, seed=run.seed)
    params["compute"].update(workers=1)
    YAML().dump(params, file)


def _reproduce(run: Run) -> None:
    log = run.folder.with_suffix(".log")
    print(f"Running {run.folder.name}; its messages are in {log}", flush=True)
    with log.open("a") as messages:
        subprocess.run(
            ["dvc", "repro"],
            cwd=run.folder,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=messages,
            stderr=messages,
            check=True,
        )
