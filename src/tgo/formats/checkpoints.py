"""Checkpoints: one safetensors file each, and a manifest with the model's spec and the log."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch

from tgo.formats.manifest import EpochLog, Manifest, Params, Record, Time
from tgo.formats.storage import digest, reading, writing

FOLDER = Path("models/checkpoints")
MANIFEST = "checkpoints.json"


class Spec(Record):
    """All that is needed to build a timm model again and to preprocess its images."""

    name: str
    options: dict[str, Any]  # for timm.create_model
    image_size: int
    resize: int  # images are resized to this, then cropped to image_size
    crop_mode: str  # timm's: center, squash or border
    interpolation: str
    mean: list[float]
    std: list[float]


class Saved(Time):
    file: str
    sha256: str


def _from_v1(stored: dict[str, Any]) -> dict[str, Any]:
    return stored | {"spec": stored["spec"] | {"crop_mode": "center"}}


class CheckpointsManifest(Manifest):
    kind = "checkpoints"
    migrations = (_from_v1,)

    spec: Spec
    classes: list[str]
    precision: str
    checkpoints: list[Saved]
    log: list[EpochLog]
    params: Params
    mistakes: list[int] | None = None  # the finished model's, as positions in the analysis sample


def copy_to_host(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return contiguous CPU copies, which later training steps do not modify."""
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


def save_tensors(path: Path, tensors: dict[str, torch.Tensor], notes: dict[str, Any]) -> None:
    """Write `tensors`, a result of `copy_to_host`, with `notes` in the file's metadata."""
    # One metadata key: safetensors writes several in random order, which changes the hash.
    metadata = {"tgo": json.dumps(CheckpointsManifest.stamp() | notes)}
    with writing(path) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, metadata))


def save_checkpoint(
    folder: Path, weights: dict[str, torch.Tensor], spec: Spec, time: Time
) -> Saved:
    path = folder / f"step_{time.step:08d}.safetensors"
    save_tensors(path, weights, {"spec": spec.model_dump(), **time.model_dump()})
    return Saved(epoch=time.epoch, step=time.step, file=path.name, sha256=digest(path))


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    manifest: CheckpointsManifest

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(folder, CheckpointsManifest.read(folder / MANIFEST))

    def weights(self, index: int) -> dict[str, torch.Tensor]:
        saved = self.manifest.checkpoints[index]
        path = self.folder / saved.file
        with reading(path):
            if digest(path) != saved.sha256:
                raise ValueError("its checksum does not match")
            return safetensors.torch.load_file(path)
