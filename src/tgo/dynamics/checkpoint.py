"""Every chosen metric of gradients and curvature at one checkpoint, as rows of the results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from tgo.adapters.adapter import Adapter, Tap
from tgo.dynamics import curvature, gradients
from tgo.dynamics.hessian import Hessian
from tgo.dynamics.loss import Loss, Weights
from tgo.dynamics.metrics import GRADIENTS
from tgo.dynamics.params import DynamicsParams
from tgo.formats.features import MODEL
from tgo.formats.manifest import Time
from tgo.formats.results import Part
from tgo.geometry.estimate import Estimate, Undefined
from tgo.geometry.outcome import Outcome, Row, outcome_of
from tgo.measure.rows import as_part
from tgo.models.memory import within_memory

ByLayer = Mapping[str, Callable[[], Estimate | float]]


@dataclass(frozen=True)
class Draw:
    """The fixed images, with the output of the classifier that each should have."""

    inputs: torch.Tensor
    targets: torch.Tensor
    classes: int | None = None  # how many outputs the classifier must have, where that is known
    unfit: str | None = None  # why the targets are not the classifier's, if they are not


def snapshot(model: torch.nn.Module) -> Weights:
    """For the next checkpoint to be compared with."""
    tensors = (*model.named_parameters(), *model.named_buffers())
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors}


def measure_dynamics(
    adapter: Adapter,
    taps: Sequence[Tap],
    draw: Draw,
    params: DynamicsParams,
    time: Time,
    before: Weights | None,
    with_spectrum: bool = True,
    uncertainty: bool = True,
) -> Part:
    """`before` has the weights of the checkpoint before, if there is one."""
    loss = Loss(adapter, draw.inputs, draw.targets)
    outcomes = within_memory(
        lambda: _outcomes(_Work(loss, taps, params, before, with_spectrum), draw, uncertainty),
        loss.halve_batches,
        "Take fewer images for the dynamics, or the CPU.",
    )
    return as_part(outcomes, time, [])


def _outcomes(work: _Work, draw: Draw, uncertainty: bool) -> dict[str, dict[str, Outcome]]:
    loss = work.loss
    outcomes: dict[str, dict[str, Outcome]] = {layer: {} for layer in work.groups}
    with loss.running():
        unfit = _unfit(loss, draw)
        for metric in work.params.wanted:
            try:
                if unfit and metric != "weight_change":
                    raise Undefined(unfit)
                for layer, compute in work.by_layer(metric).items():
                    outcomes[layer][metric] = outcome_of(compute, metric, len(loss), uncertainty)
            except Undefined as reason:
                outcomes[MODEL][metric] = Outcome(Row(n=len(loss), note=str(reason)))
    return outcomes


def _unfit(loss: Loss, draw: Draw) -> str | None:
    with torch.no_grad():
        logits: Any = loss.logits(loss.weights, slice(0, 2))
    if (
        not isinstance(logits, torch.Tensor)
        or logits.ndim != 2
        or logits.shape[1] < 2
        or not loss.weights
    ):
        return "the model has no classifier with an output for each class"
    outputs, largest = logits.shape[1], int(draw.targets.max())
    if draw.unfit is None and (draw.classes not in (None, outputs) or largest >= outputs):
        classes = draw.classes or largest + 1
        return f"the classifier has {outputs} outputs, and there are {classes} classes"
    return draw.unfit


class _Work:
    def __init__(
        self,
        loss: Loss,
        taps: Sequence[Tap],
        params: DynamicsParams,
        before: Weights | None,
        with_spectrum: bool,
    ) -> None:
        self.loss, self.params, self.before, self.with_spectrum = (
            loss,
            params,
            before,
            with_spectrum,
        )
        self.taps = [tap for tap in taps if tap.module is not None]
        names = {id(weight): name for name, weight in loss.adapter.model.named_parameters()}
        owned = {
            t.name: {names[id(w)]: None for w in t.module.parameters()}
            for t in self.taps
            if t.module is not None
        }
        self.groups = {layer: own for layer, own in owned.items() if own} | {
            MODEL: dict.fromkeys(loss.weights)
        }
        self.grams = cache(partial(gradients.gram_matrices, loss, self.groups))
        self.hessian = cache(partial(Hessian, loss))

    def by_layer(self, metric: str) -> ByLayer:
        if metric in GRADIENTS:
            labels = self.loss.targets.numpy()
            return {
                n: partial(gradients.from_gram, metric, gram, labels)
                for n, gram in self.grams().items()
            }
        found = self._estimates(metric, torch.Generator().manual_seed(self.params.seed))
        return {layer: partial(lambda value: value, estimate) for layer, estimate in found.items()}

    def _estimates(self, metric: str, generator: torch.Generator) -> Mapping[str, Estimate | float]:
        """Every checkpoint gets the same random directions, so that its curve is smooth."""
        loss, params = self.loss, self.params
        match metric:
            case "fisher_trace":
                return gradients.fisher_traces(loss, self.groups, params.seed)
            case "head_importance":
                blocks = [tap for tap in self.taps if tap.role in ("block", None)]
                if found := gradients.head_importances(loss, blocks):
                    return found
                raise Undefined("the model has no attention heads whose outputs tgo can see")
            case "hessian_top":
                return {MODEL: curvature.top_eigenvalue(self.hessian(), generator)}
            case "hessian_bottom" if self.with_spectrum:
                return {MODEL: curvature.spectrum(self.hessian(), generator, params.lanczos_steps)}
            case "hessian_bottom":
                raise Undefined("the spectrum is taken at the first and the last checkpoint")
            case "hessian_trace":
                return curvature.traces(self.hessian(), self.groups, generator, params.probes)
            case "sharpness":
                return {MODEL: curvature.sharpness(loss, generator, params.noise, params.probes)}
        if self.before is None:
            raise Undefined("there is no checkpoint before this one to compare with")
        if metric == "weight_change":
            return curvature.weight_changes(loss, self.before, self.groups)
        return {MODEL: curvature.barrier(loss, self.before)}
