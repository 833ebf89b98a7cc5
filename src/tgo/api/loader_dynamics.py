"""Gradients and curvature in a user's own loop."""

from collections.abc import Sequence
from pathlib import Path

import torch

from tgo.api.loader_pass import Extracted
from tgo.dynamics.checkpoint import Draw, measure_dynamics, snapshot
from tgo.dynamics.loss import Weights
from tgo.dynamics.params import DynamicsParams
from tgo.dynamics.series import seal
from tgo.errors import TgoError
from tgo.extract.extractor import Extractor
from tgo.formats.features import FeaturesManifest
from tgo.formats.results import ARRAYS, Part


class LoaderDynamics:
    def __init__(self, params: DynamicsParams, folder: Path, uncertainty: bool) -> None:
        self.params, self.folder, self.uncertainty = params, folder, uncertainty
        self.before: Weights | None = None

    def record(
        self,
        extractor: Extractor,
        found: Extracted,
        classes: Sequence[str] | None,
        manifest: FeaturesManifest,
        index: int,
    ) -> Part:
        adapter, time = extractor.adapter, manifest.checkpoints[index]
        draw = _draw(found, classes)
        part = measure_dynamics(
            adapter, extractor.taps, draw, self.params, time, self.before, True, self.uncertainty
        )
        part.write(self.folder / str(time.step))
        steps = [
            t.step for t in manifest.checkpoints if (self.folder / str(t.step) / ARRAYS).exists()
        ]
        seal(self.folder, self.params, steps, manifest.data_hash)
        if {"weight_change", "loss_barrier"} & set(self.params.wanted):
            self.before = snapshot(adapter.model)
        return part


def _draw(found: Extracted, classes: Sequence[str] | None) -> Draw:
    """The loader's labels are the classifier's outputs, as they are in training."""
    if len({image.shape for image in found.drawn.values()}) > 1:
        raise TgoError("Gradients and curvature need images of one size.")
    labels = next(iter(found.labels.values()), [])
    numbers = {
        row: labels[row] for row in found.drawn if labels and isinstance(labels[row], int | float)
    }
    rows = [row for row, label in numbers.items() if label >= 0]
    if len(rows) < 2:
        inputs = torch.stack(list(found.drawn.values()))
        return Draw(inputs, torch.zeros(len(inputs)), unfit="the loader gives no class numbers")
    targets = torch.tensor([int(labels[row]) for row in rows])
    return Draw(
        torch.stack([found.drawn[row] for row in rows]), targets, len(classes) if classes else None
    )
