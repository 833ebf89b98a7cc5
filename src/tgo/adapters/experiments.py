"""Finds out what a layer's output means by running the model, never by its sizes.

The images' axis is the one that grows with the batch. The channels' axis is the one along which
a mark spreads that was put on two channels of the last convolution, linear layer or norm. Learned
tokens are those that are joined to the patches, and are the same whatever the images.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tgo.adapters.adapter import Adapter, Tap
from tgo.adapters.calls import first_tensor, outputs_of

# The functions that fix where their output's channels are.
CHANNEL_AXIS: dict[Any, int] = dict.fromkeys(
    (
        *(functional.conv1d, functional.conv2d, functional.conv3d, functional.conv_transpose1d),
        *(functional.conv_transpose2d, functional.conv_transpose3d),
        *(functional.batch_norm, functional.group_norm, functional.instance_norm),
    ),
    1,
) | dict.fromkeys(
    (
        *(functional.linear, functional.layer_norm, functional.rms_norm),
        functional.multi_head_attention_forward,
    ),
    -1,
)
JOINS = (torch.cat, torch.concat, torch.concatenate)
PRODUCERS_TRIED = 3  # the last may be a gate that mixes channels


class Piece(NamedTuple):
    """One of the tensors that were joined."""

    length: int
    extremes: list[float]


class Call(NamedTuple):
    """One run of a tapped module, and what had happened by then."""

    shape: tuple[int, ...] | None  # None if it returned no tensor
    producers: int
    joins: int


@dataclass
class Trial:
    calls: list[list[Call]]  # by tap
    joins: list[list[Piece]] = field(default_factory=list)


class Joined(NamedTuple):
    learned: tuple[int, ...]
    length: int


def run_trial(adapter: Adapter, taps: Sequence[Tap], inputs: torch.Tensor) -> Trial:
    watch = _Watch()

    def note(output: Any) -> Call:
        shape = tuple(output.shape) if isinstance(output, torch.Tensor) else None
        return Call(shape, watch.producers, len(watch.joins))

    with outputs_of([t.module for t in taps if t.module is not None], note) as calls, watch:
        adapter.forward(inputs)
    return Trial(calls, watch.joins)


def other_images(inputs: torch.Tensor, count: int) -> torch.Tensor:
    """Noise, drawn without touching the global random state."""
    noise = torch.rand((count, *inputs.shape[1:]), generator=torch.Generator().manual_seed(0))
    return (noise if inputs.is_floating_point() else noise * 1.5).to(inputs)


def learned_tokens(first: Trial, second: Trial, joins: int) -> Joined | None:
    """From the last of the first `joins` joins that mixed fixed pieces with the images'."""
    if len(first.joins) != len(second.joins):
        return None
    for one, other in reversed(list(zip(first.joins, second.joins, strict=True))[:joins]):
        fixed = [a == b for a, b in zip(one, other, strict=False) for _ in range(a.length)]
        if any(fixed) and not all(fixed):
            return Joined(tuple(i for i, is_fixed in enumerate(fixed) if is_fixed), len(fixed))
    return None


def channel_axis(
    adapter: Adapter, tap: Tap, inputs: torch.Tensor, call: Call, batch_axis: int
) -> int | None:
    assert call.shape is not None
    others = [axis for axis in range(len(call.shape)) if axis != batch_axis]
    if len(others) == 1:
        return others[0]
    for producer in range(call.producers, max(call.producers - PRODUCERS_TRIED, 0), -1):
        marked = _output(adapter, tap, inputs, _Watch(mark=producer)).isnan()
        found = [axis for axis in others if _whole_slices(marked, axis)]
        if len(found) == 1:
            return found[0]
    return _axis_that_ignores_size(adapter, tap, inputs, call.shape, others)


def _whole_slices(marked: torch.Tensor, axis: int) -> bool:
    """Whether two or more slices are marked, and nothing else. One could be an attention head."""
    slices = marked.movedim(axis, 0).flatten(1)
    whole = slices.all(dim=1)
    return bool(whole.sum() >= 2 and not whole.all() and (whole == slices.any(dim=1)).all())


def _axis_that_ignores_size(
    adapter: Adapter, tap: Tap, inputs: torch.Tensor, shape: tuple[int, ...], others: list[int]
) -> int | None:
    """Doubles each side of the input in turn. In an attention map, that changes two axes."""
    fixed = set(others)
    for side in range(2, inputs.ndim):
        try:
            grown = _output(adapter, tap, torch.cat([inputs, inputs], side), _Watch()).shape
        except AssertionError, RuntimeError, ValueError:  # the model takes one size only
            return None
        changed = {axis for axis in others if grown[axis] != shape[axis]}
        if len(changed) > 1:
            return None
        fixed -= changed
    return fixed.pop() if len(fixed) == 1 else None


class _Reached(BaseException):
    """Ends a forward pass early, past any `except Exception` in the model."""


def _output(adapter: Adapter, tap: Tap, inputs: torch.Tensor, watch: _Watch) -> torch.Tensor:
    outputs = []

    def stop(output: torch.Tensor) -> None:
        outputs.append(output)
        raise _Reached

    assert tap.module is not None
    with suppress(_Reached), outputs_of([tap.module], stop), watch:
        adapter.forward(inputs)
    return outputs[0]


class _Watch(TorchFunctionMode):
    """Counts the calls that produce channels, marks one's output with NaN, and notes joins."""

    def __init__(self, mark: int | None = None) -> None:
        super().__init__()
        self.mark, self.producers = mark, 0
        self.joins: list[list[Piece]] = []

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        result = function(*args, **options)
        if function in CHANNEL_AXIS:
            self.producers += 1
            if self.producers == self.mark:
                first_tensor(result).movedim(CHANNEL_AXIS[function], 0)[:2] = torch.nan
        elif function in JOINS and result.ndim == 3 and self.mark is None:
            axis = args[1] if args[1:] else options.get("dim", options.get("axis", 0))
            parts = [part for part in (args[0] if args else options["tensors"]) if part.numel()]
            self.joins.append([_piece(part, axis) for part in parts])
        return result


def _piece(part: torch.Tensor, axis: int) -> Piece:
    return Piece(part.shape[axis], [float(part.min()), float(part.max())])
