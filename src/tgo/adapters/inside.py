"""Sees inside transformer blocks, by the torch functions that they call.

Fused attention leaves hooks empty, and every library lays its blocks out in another way. But all
end in one of three calls, whose arguments already hold any rotation or position bias. The map
that is reported is the one that the block's output is then computed from.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tgo.adapters.adapter import Tap
from tgo.models.cpu import product

SOFTMAXES = (torch.softmax, torch.Tensor.softmax, functional.softmax)
PRODUCTS = (torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__)
SUMS = (torch.add, torch.Tensor.add, torch.Tensor.__add__, torch.Tensor.__radd__)


class Inside(TorchFunctionMode):
    """Override what you need. Each is called once for every attention that a layer runs."""

    def __init__(self) -> None:
        super().__init__()
        self.grids: list[tuple[int, int]] = []  # of the convolutions that ran outside the blocks
        self._tap: Tap | None = None
        self._entered: torch.Tensor | None = None
        self._softmax: torch.Tensor | None = None
        self._attended = False

    def attention(self, tap: Tap, maps: torch.Tensor, mixed: torch.Tensor | None) -> None:
        """Images × heads × queries × keys, and the heads' outputs where they can be seen."""

    def midstream(self, tap: Tap, stream: torch.Tensor) -> None:
        """The residual stream with attention's update, and before the MLP's."""

    @contextmanager
    def watching(self, taps: Sequence[Tap]) -> Iterator[None]:
        with ExitStack() as hooks:
            for tap in taps:
                assert tap.module is not None
                enter = partial(self._enter, tap)
                hooks.enter_context(tap.module.register_forward_pre_hook(enter, with_kwargs=True))
                hooks.enter_context(tap.module.register_forward_hook(self._leave, prepend=True))
            with self:
                yield

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options, tap = kwargs or {}, self._tap
        if tap is None:
            result = function(*args, **options)
            if (
                function is functional.conv2d
                and (grid := tuple(result.shape[2:])) not in self.grids
            ):
                self.grids.append(grid)
            return result
        if self._attended and function in SUMS and any(t is self._entered for t in args[:2]):
            self._entered, result = None, function(*args, **options)
            self.midstream(tap, result)
            return result
        return self._call(tap, function, args, options)

    def _call(self, tap: Tap, function: Any, args: Any, options: Any) -> Any:
        result: Any
        maps: Any
        mixed: Any
        if function is functional.scaled_dot_product_attention and args and args[0].ndim == 4:
            maps, result = _unfused(*args, **options)
            mixed = result
        elif function is functional.multi_head_attention_forward:
            by_head = {"need_weights": True, "average_attn_weights": False}
            output, maps = function(*args, **options | by_head)
            averaged = maps.mean(1) if options.get("average_attn_weights", True) else maps
            result, mixed = (output, averaged), None
        else:
            result = mixed = function(*args, **options)
            if function in SOFTMAXES and result.ndim == 4:
                self._softmax = result
            # Only a softmax that weighs the values as it is, is the block's attention.
            if function not in PRODUCTS or args[0] is not self._softmax:
                return result
            maps = args[0]
        self._attended, self._softmax = True, None
        self.attention(tap, maps, mixed)
        return result

    def _enter(self, tap: Tap, _module: Any, args: Any, kwargs: Any) -> None:
        self._tap, self._attended = tap, False
        self._entered = next(iter([*args, *kwargs.values()]), None)

    def _leave(self, *_: Any) -> None:
        self._tap = self._entered = self._softmax = None


def _unfused(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`scaled_dot_product_attention` in evaluation: its map, and its output."""
    if enable_gqa:
        key, value = (t.repeat_interleave(query.shape[1] // t.shape[1], 1) for t in (key, value))
    scores = product(query * (query.shape[-1] ** -0.5 if scale is None else scale), key.mT)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if attn_mask is not None:
        is_flag = attn_mask.dtype == torch.bool
        scores = scores.masked_fill(~attn_mask, -torch.inf) if is_flag else scores + attn_mask
    maps = scores.softmax(-1)
    return maps, product(maps.to(value.dtype), value)
