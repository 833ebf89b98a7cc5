"""Runs one stage of dvc.yaml: check the parameters, work in scratch, hand the outputs over."""

import hashlib
import importlib
import json
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tgo.compute import ComputeParams
from tgo.errors import TgoError
from tgo.formats import features
from tgo.launch import torchrun, workdir
from tgo.launch.check import check_params
from tgo.launch.faults import plain_errors
from tgo.params import read_params
from tgo.publish.params import PublishParams
from tgo.startup import lasting_imports

RESUMABLE = ("train", "extract", "dynamics", "measure")
DISTRIBUTED = ("train", "extract")
# Each of these holds checksums of the files beside it, and so stands for all of them.
MANIFESTS = ("images.json", "checkpoints.json", "zarr.json", "dynamics.json", "run.json")
LIBRARIES = ("numpy", "scipy", "timm", "torch")


def main(arguments: list[str]) -> None:
    with plain_errors("Finished work is kept, and `dvc repro` goes on from there."):
        stages = read_params(Path("dvc.yaml"))["stages"]
        match arguments:
            case [name] if name in stages:
                run_stage(name, stages[name])
            case ["watch"]:
                importlib.import_module("tgo.prepare.watch").run()
            case [torchrun.AGENT, *options]:
                torchrun.run_agent(options)
            case [torchrun.WORKER, name, work]:
                torchrun.run_worker(partial(_run_here, name, Path(work)))
            case _:
                raise TgoError(f"Name one stage: {', '.join(stages)}.")


def run_stage(name: str, stage: dict[str, Any]) -> None:
    key = fingerprint(stage)
    check_params(read_params(), ask_timm=name == "prepare")
    compute = ComputeParams.load().spread()
    workdir.clear_recorded()
    with workdir.claim(f"{name}-{key}", fresh=name not in RESUMABLE) as work:
        try:
            if name in DISTRIBUTED and (compute.processes > 1 or compute.launcher):
                torchrun.spread(name, work, compute)
            else:
                _run_here(name, work)
            if name == "extract" and not PublishParams.load().pictures:
                from tgo.formats.pictures import remove_picture_arrays

                remove_picture_arrays(work / features.FOLDER)
            # DVC hashes dependencies after the stage, and would record an edit as if it had run.
            if fingerprint(stage) != key:
                raise TgoError(
                    f"The code or parameters of {name} changed while it ran, so its outputs are "
                    "not recorded. Run `dvc repro` again."
                )
            workdir.hand_over(work, _outputs(stage))
        finally:
            if name not in RESUMABLE:
                workdir.discard(work)


def _run_here(name: str, work: Path) -> None:
    with lasting_imports():
        stage = importlib.import_module(f"tgo.{name}.stage")
    stage.run(work)


def fingerprint(stage: dict[str, Any]) -> str:
    """A hash of the stage's parameters, code and input data, and of the numerical libraries."""
    params = read_params()
    # A user may add the parameters of another file, as a mapping. DVC tracks those by itself.
    facts = [_get_parameter(params, key) for key in stage["params"] if isinstance(key, str)]
    facts += [version(name) for name in LIBRARIES]
    content = hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode())
    for dependency in map(Path, stage["deps"]):
        if dependency.parts[0] == "src":
            files = sorted(dependency.rglob("*")) if dependency.is_dir() else [dependency]
        else:
            files = [dependency / manifest for manifest in MANIFESTS]
            files += [dependency] if dependency.name in MANIFESTS else []
        for file in files:
            if file.is_file() and "__pycache__" not in file.parts:
                content.update(file.as_posix().encode() + file.read_bytes())
    return content.hexdigest()[:16]


def _get_parameter(params: Any, dotted_key: str) -> Any:
    for key in dotted_key.split("."):
        params = params.get(key) if isinstance(params, dict) else None
    return params


def _outputs(stage: dict[str, Any]) -> list[str]:
    entries = stage["outs"] + stage.get("metrics", [])
    return [entry if isinstance(entry, str) else next(iter(entry)) for entry in entries]
