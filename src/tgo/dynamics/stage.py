"""Measures gradients and curvature on a fixed draw of training images."""

from pathlib import Path

import numpy as np
import torch

from tgo.adapters.adapter import adapt
from tgo.compute import ComputeParams
from tgo.dynamics.checkpoint import Draw
from tgo.dynamics.params import DynamicsParams
from tgo.dynamics.series import as_tensor, draw_rows, measure_series
from tgo.formats import checkpoints, dynamics, images
from tgo.models.cpu import freed_memory_kept
from tgo.models.device import pick_device
from tgo.models.inputs import prepared_inputs
from tgo.models.spec import build


def run(work: Path) -> None:
    params, data = DynamicsParams.load(), images.Images.open(images.FOLDER)
    trained = checkpoints.Checkpoints.open(checkpoints.FOLDER)
    model = build(trained.manifest.spec).to(pick_device(ComputeParams.load().device))
    pool = images.training_draw(data.distinct_train(), images.TRAINING_ORIGINALS)
    rows = pool[draw_rows(len(pool), params)]
    inputs = as_tensor(
        prepared_inputs(data, rows, trained.manifest.spec, work), np.arange(len(rows))
    )
    adapter = adapt(model)
    unfit = None if trained.manifest.log else "the classifier was never trained on these classes"
    with freed_memory_kept():
        measure_series(
            adapter,
            adapter.inner_layers(),
            Draw(inputs, torch.from_numpy(data.targets[rows]), unfit=unfit),
            params,
            trained.manifest.checkpoints,
            lambda index: model.load_state_dict(trained.weights(index)),
            work / dynamics.FOLDER,
            data.manifest.data_hash,
        )
