"""Linear layers, GELU and layer norm, with second derivatives in closed form.

torch's own take dozens of passes over the activations in every Hessian product. Here what does not
depend on the direction is worked out once, with the gradient. Third derivatives are not defined.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import Function
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tgo.models import cpu


class CheapSecondOrder(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        if function is functional.gelu and options.get("approximate", "none") == "none":
            return _Gelu.apply(args[0])
        if function is functional.linear and len(args) == 3 and cpu.suits_onednn(args[0]):
            outputs = _Linear.apply(args[0].flatten(0, -2), *args[1:])
            return outputs.unflatten(0, args[0].shape[:-1])
        return (_layer_norm if function is functional.layer_norm else function)(*args, **options)


class _Linear(Function):
    """Its derivatives stay on oneDNN. Those of `cpu.linear`'s gradient would not."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, bias: Any) -> torch.Tensor:
        ctx.save_for_backward(x, weight)
        return cpu.linear(x, weight, bias).detach()  # or it would count as a view, and be read-only

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> Any:
        x, weight = ctx.saved_tensors
        by_bias = upstream.sum(0) if ctx.needs_input_grad[2] else None
        return _Linear.apply(upstream, weight.T, None), _Outer.apply(upstream, x), by_bias


class _Outer(Function):
    @staticmethod
    def forward(ctx: Any, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(left, right)
        return left.T @ right

    @staticmethod
    def backward(ctx: Any, direction: torch.Tensor) -> Any:
        left, right = ctx.saved_tensors
        return cpu.linear(right, direction, None), cpu.linear(left, direction.T, None)


class _Gelu(Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(x, torch.ops.aten.gelu_backward(torch.ones_like(x), x))
        return functional.gelu(x)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> Any:
        x, slope = ctx.saved_tensors
        return _GeluSlope.apply(upstream, x, slope) if torch.is_grad_enabled() else upstream * slope


class _GeluSlope(Function):
    @staticmethod
    def forward(ctx: Any, upstream: torch.Tensor, x: torch.Tensor, slope: torch.Tensor) -> Any:
        """GELU″ is φ(x)(2 − x²)."""
        squares = x.square()
        bend = squares.mul(-0.5).exp_().mul_(squares.sub_(2)).mul_(upstream)
        ctx.save_for_backward(slope, bend.mul_(-1 / math.sqrt(2 * math.pi)))
        return upstream * slope

    @staticmethod
    def backward(ctx: Any, direction: torch.Tensor) -> Any:
        slope, bend = ctx.saved_tensors
        return direction * slope, direction * bend, None


def _layer_norm(
    input: torch.Tensor,  # the names are torch's, which may be given as keywords
    normalized_shape: Any,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    eps: float = 1e-5,
) -> torch.Tensor:
    if len(normalized_shape) > 1 or weight is None or bias is None:
        return functional.layer_norm(input, normalized_shape, weight, bias, eps)
    return torch.addcmul(bias, _Normalise.apply(input.contiguous(), eps), weight)


class _Normalise(Function):
    """y = r (x − mean), whose Jacobian J is symmetric."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, eps: float) -> torch.Tensor:
        y, mean, r = torch.native_layer_norm(x, x.shape[-1:], None, None, eps)
        ctx.save_for_backward(x, mean, r, y.detach())
        return y

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> Any:
        if not torch.is_grad_enabled():  # within a product, where vmap rejects a custom Function
            return _jacobian_times(upstream, *ctx.saved_tensors[:3]), None
        return _NormaliseSlope.apply(upstream, *ctx.saved_tensors), None


class _NormaliseSlope(Function):
    """J u. Along v, it moves with x by −r (⟨y, v⟩ J u + ⟨y, u⟩ J v + ⟨v, J u⟩ y)/width."""

    @staticmethod
    def forward(ctx: Any, u: torch.Tensor, *saved: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(*saved, ju := _jacobian_times(u, *saved[:3]), _dot(saved[3], u))
        return ju

    @staticmethod
    def backward(ctx: Any, v: torch.Tensor) -> Any:
        x, mean, r, y, ju, along_u = ctx.saved_tensors
        jv, factor = _jacobian_times(v, x, mean, r), -r / x.shape[-1]
        moved = (ju * (factor * _dot(y, v))).addcmul_(jv, factor * along_u)
        return jv, moved.addcmul_(y, factor * _dot(v, ju)), None, None, None


def _jacobian_times(v: torch.Tensor, x: torch.Tensor, mean: torch.Tensor, r: torch.Tensor) -> Any:
    backward = torch.ops.aten.native_layer_norm_backward
    return backward(v.contiguous(), x, x.shape[-1:], mean, r, None, None, [True, False, False])[0]


def _dot(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a * b).sum(-1, keepdim=True)
