"""All that training needs to go on after the last finished epoch, or from where it was stopped."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from pydantic import BaseModel

from tgo.errors import TgoError
from tgo.formats.checkpoints import Saved, copy_to_host, save_tensors
from tgo.formats.manifest import EpochLog
from tgo.formats.storage import digest, write_json
from tgo.train.trainer import Trainer

POINTER = "resume.json"


class Midway(BaseModel):
    """Where in an epoch training was stopped."""

    steps: int = 0
    loss: float = 0.0  # summed over them
    random: dict[int, str] = {}  # the state of each process's generator, in hexadecimal


class History(BaseModel):
    checkpoints: list[Saved] = []
    log: list[EpochLog] = []  # a row per finished epoch
    mistakes: list[int] | None = None  # after the last of them
    midway: Midway | None = None


class TrainingState(NamedTuple):
    """A host copy of the model, the optimizer and the gradient scaler."""

    tensors: dict[str, torch.Tensor]
    scaler: dict[str, Any]


def copy_state(trainer: Trainer) -> TrainingState:
    tensors = {f"model/{name}": tensor for name, tensor in trainer.model.state_dict().items()}
    for index, state in trainer.optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": tensor for name, tensor in state.items()}
    return TrainingState(copy_to_host(tensors), trainer.scaler.state_dict())


def save_state(work: Path, state: TrainingState, history: History) -> None:
    further = f"+{history.midway.steps}" if history.midway else ""
    path = work / f"state_{len(history.log)}{further}.safetensors"
    save_tensors(path, state.tensors, {})
    notes = {"file": path.name, "sha256": digest(path), "scaler": state.scaler}
    write_json(work / POINTER, notes | {"history": history.model_dump()})
    for older in set(work.glob("state_*")) - {path}:
        older.unlink()


def restore_state(work: Path, trainer: Trainer) -> History:
    if not (work / POINTER).exists():
        return History()
    notes = json.loads((work / POINTER).read_text())
    path = work / notes["file"]
    if not path.exists() or digest(path) != notes["sha256"]:
        raise TgoError(f"{path} is missing or damaged. To train from the start, delete {work}.")
    owners: dict[str, dict[str, Any]] = {}
    for key, tensor in safetensors.torch.load_file(path).items():
        owner, _, name = key.partition("/")
        owners.setdefault(owner, {})[name] = tensor
    trainer.model.load_state_dict(owners.pop("model"))
    moments = {int(index): state for index, state in owners.items()}
    trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": moments})
    if notes["scaler"]:
        trainer.scaler.load_state_dict(notes["scaler"])
    return History(**notes["history"])
