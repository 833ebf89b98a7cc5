"""Gradients and curvature over a series of checkpoints, each kept as soon as it is finished."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from tgo.adapters.adapter import Adapter, Tap
from tgo.console import say
from tgo.dynamics.checkpoint import Draw, measure_dynamics, snapshot
from tgo.dynamics.metrics import METRICS
from tgo.dynamics.params import DynamicsParams
from tgo.formats import dynamics
from tgo.formats.manifest import Time
from tgo.formats.results import ARRAYS
from tgo.models.inputs import Inputs

EARLY = 2  # the spacing's power: most happens early in training


def draw_rows(count: int, params: DynamicsParams) -> np.ndarray:
    return np.sort(np.random.default_rng(params.seed).permutation(count)[: params.images])


def as_tensor(inputs: Inputs, rows: np.ndarray) -> torch.Tensor:
    pixels = torch.from_numpy(inputs.pixels(rows)).permute(0, 3, 1, 2)
    return inputs.preprocessing.normalise(pixels)


def measure_series(
    adapter: Adapter,
    taps: Sequence[Tap],
    draw: Draw,
    params: DynamicsParams,
    times: Sequence[Time],
    load: Callable[[int], object],
    folder: Path,
    data_hash: str | None,
) -> None:
    """`load(i)` puts a checkpoint's weights into the model."""
    chosen = _schedule(len(times), params.checkpoints) if params.wanted else []
    todo = [index for index in chosen if not (folder / str(times[index].step) / ARRAYS).exists()]
    if len(todo) < len(chosen):
        say(f"Resumed with the dynamics of {len(chosen) - len(todo)} of {len(chosen)} checkpoints.")
    for index in todo:
        before = None
        if index:
            load(index - 1)
            before = snapshot(adapter.model)
        load(index)
        at_an_end = index in (0, len(times) - 1)
        part = measure_dynamics(adapter, taps, draw, params, times[index], before, at_an_end)
        part.write(folder / str(times[index].step))
        say(f"Gradients and curvature at checkpoint {index + 1}/{len(times)}")
    seal(folder, params, [times[index].step for index in chosen], data_hash)


def seal(folder: Path, params: DynamicsParams, steps: Sequence[int], data_hash: str | None) -> None:
    dynamics.DynamicsManifest(
        metrics={name: METRICS[name] for name in params.wanted},
        params={"dynamics": params.model_dump()},
        data_hash=data_hash,
        parts={step: dynamics.hash_part(folder, step) for step in steps},
    ).write(folder / dynamics.MANIFEST)


def _schedule(count: int, most: int | None) -> list[int]:
    """The first and the last checkpoint, and between them more early ones than late ones."""
    if most is None or most >= count:
        return list(range(count))
    spare = (count - most) * np.linspace(0, 1, most) ** EARLY
    return [place + round(extra) for place, extra in enumerate(spare.tolist())]
