"""The Gram matrix of per-image gradients, without ever holding those gradients whole.

One backward pass gives the gradient at the output of every call that uses a weight. With that
call's input, it gives each image's gradient of that weight: for a linear layer, by one product.
They are formed a weight at a time, multiplied into the Gram matrix, and dropped. A trial against
plain backward passes finds the weights for which this fails, and those get a pass per image.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tgo.dynamics.loss import Loss, Weights
from tgo.models import cpu
from tgo.models.memory import is_out_of_memory
from tgo.models.transfer import get_available_memory

MEMORY = 3 * 2**27  # values that one pass may keep, on a CPU or MPS
CUDA_MEMORY_FRACTION = 0.4  # the same, of the available memory on CUDA
TRIAL_IMAGES = 3
BIAS_SLOT = {functional.linear: 2, functional.layer_norm: 3}

Objective = Callable[[Loss, Weights, slice], torch.Tensor]  # a value for each of these images
Former = Callable[[], torch.Tensor]  # makes images × the weight's values


def per_image_gradients(loss: Loss, objective: Objective) -> Iterator[tuple[str, torch.Tensor]]:
    """Each weight's name, with images × its values."""
    sizes, slow = _trial(loss, objective)
    for names in _passes(sizes, loss):
        formers: dict[str, list[Former]] = defaultdict(list)
        for rows in loss.batches():
            for name, former in _batched(loss, objective, names, rows)[0].items():
                formers[name].append(former)
        for name in list(formers):
            yield name, _joined([former() for former in formers.pop(name)])
    for names in _passes({name: loss.weights[name].numel() for name in slow}, loss):
        yield from _one_by_one(loss, objective, names, len(loss)).items()


def _joined(parts: list[torch.Tensor]) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _passes(sizes: Mapping[str, int], loss: Loss) -> Iterator[list[str]]:
    """Group the weights' names, given the float32 values that each keeps per image."""
    max_value_count = MEMORY
    if loss.device.type == "cuda":
        available_bytes = get_available_memory(loss.device) * loss.memory_fraction
        max_value_count = int(CUDA_MEMORY_FRACTION * available_bytes) // 4
    names: list[str] = []
    for name, size in sizes.items():
        if names and len(loss) * (size + sum(sizes[other] for other in names)) > max_value_count:
            yield names
            names = []
        names.append(name)
    if names:
        yield names


def _trial(loss: Loss, objective: Objective) -> tuple[dict[str, int], list[str]]:
    """The values per image that each weight's fast way keeps, and the weights that have none."""
    count = min(TRIAL_IMAGES, len(loss))
    expected = _one_by_one(loss, objective, loss.weights, count)
    formers, sizes = _batched(loss, objective, loss.weights, slice(0, count))
    scale, right = max(float(g.abs().max()) for g in expected.values()), {}
    for name, gradients in expected.items():
        with suppress(KeyError, RuntimeError, ValueError):  # not seen, or no axis is the images
            found = formers.pop(name)()
            if (found - gradients).abs().max() <= 1e-3 * gradients.abs().max() + 1e-6 * scale:
                right[name] = sizes[name] // count
    return right, [name for name in expected if name not in right]


def _one_by_one(loss: Loss, objective: Objective, names: Collection[str], count: int) -> Weights:
    leaves = loss.leaves(names)
    found = {name: leaves[name].new_empty(count, leaves[name].numel()) for name in names}
    for row in range(count):
        value = objective(loss, leaves, slice(row, row + 1)).sum()
        wanted = [leaves[name] for name in names]
        parts = (
            torch.autograd.grad(value, wanted, materialize_grads=True)
            if value.requires_grad
            else map(torch.zeros_like, wanted)
        )
        for name, gradient in zip(names, parts, strict=True):
            found[name][row] = gradient.flatten()
    return found


def _batched(
    loss: Loss, objective: Objective, names: Collection[str], rows: slice
) -> tuple[dict[str, Former], dict[str, int]]:
    leaves = loss.leaves(names)
    uses = _Uses({id(leaves[name]): name for name in names})
    with uses:
        total = objective(loss, leaves, rows).sum()
    edges = [edge for edge, *_ in uses.calls]
    gradients = torch.autograd.grad(total, edges, allow_unused=True) if edges else ()
    by_name: dict[str, list[Former]] = defaultdict(list)
    sizes: dict[str, int] = defaultdict(int)
    for (_, function, args, kwargs, used), gradient in zip(uses.calls, gradients, strict=True):
        for slot, name in used.items() if gradient is not None else ():
            former, size = _former(function, args, kwargs, slot, gradient)
            by_name[name].append(former)
            sizes[name] += size
    return {name: partial(_summed, own) for name, own in by_name.items()}, sizes


def _summed(formers: list[Former]) -> torch.Tensor:
    first, *others = (former() for former in formers)
    return sum(others, first).flatten(1)


def _former(
    function: Any, args: Any, kwargs: Any, slot: int | str, gradient: torch.Tensor
) -> tuple[Former, int]:
    """Also how many values it keeps: its result or its two factors, whichever is smaller."""
    weight, count = (kwargs if isinstance(slot, str) else args)[slot], len(gradient)
    if function is functional.linear and slot == 1:
        inputs = args[0].detach()
        if inputs.numel() + gradient.numel() < count * weight.numel():
            return partial(_outer, gradient, inputs), inputs.numel() + gradient.numel()
        form = partial(_outer, gradient, inputs)
    elif function is torch.Tensor.expand or (
        function in (functional.linear, functional.layer_norm)
        and slot in ("bias", BIAS_SLOT[function])
    ):
        form = partial(_sum_to, gradient, weight.shape)
    else:
        form = partial(_by_vmap, function, args, kwargs, slot, gradient)
    try:
        formed = form()
    except (RuntimeError, ValueError) as error:  # the trial sends this weight the slow way
        if is_out_of_memory(error):
            raise
        formed = gradient.new_full((count, 1), torch.nan)
    return lambda: formed, formed.numel()


def _outer(gradient: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    left, right = (t.reshape(len(gradient), -1, t.shape[-1]) for t in (gradient, inputs))
    return left.mT @ right


def _sum_to(gradient: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    own = [1] * (gradient.ndim - len(shape)) + list(shape)
    return gradient.sum_to_size(len(gradient), *own[1:])


def _by_vmap(
    function: Any, args: Any, kwargs: Any, slot: int | str, gradient: torch.Tensor
) -> torch.Tensor:
    """Any other call, such as a convolution or a norm, with the images first in one argument."""
    plain = [a.detach() if isinstance(a, torch.Tensor) else a for a in args]
    options = {k: v.detach() if isinstance(v, torch.Tensor) else v for k, v in kwargs.items()}
    batched = 1 if slot == 0 else 0
    if len(plain) <= batched or not isinstance(plain[batched], torch.Tensor):
        raise ValueError("no argument has the images")

    def value(weight: torch.Tensor, image: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
        given: dict[Any, Any] = (
            dict(enumerate(plain)) | options | {batched: image[None], slot: weight}
        )
        positional = [given.pop(place) for place in range(len(plain))]
        output = function(*positional, **given)
        return torch.sum(output[0] * own)

    weight = options[slot] if isinstance(slot, str) else plain[slot]
    formed: torch.Tensor = torch.vmap(torch.func.grad(value), (None, 0, 0))(
        weight, plain[batched], gradient
    )
    return formed


class _Uses(TorchFunctionMode):
    """Notes every call that is given one of the weights."""

    def __init__(self, names: Mapping[int, str]) -> None:
        super().__init__()
        self.names = names  # by the tensor's id
        self.calls: list[tuple[GradientEdge, Any, Any, Any, dict[Any, str]]] = []

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        fast = function is functional.linear and len(args) == 3 and cpu.suits_onednn(args[0])
        result = cpu.linear(*args) if fast else function(*args, **options)
        slots = [*enumerate(args), *options.items()]
        used = {slot: self.names[id(given)] for slot, given in slots if id(given) in self.names}
        if used and isinstance(result, torch.Tensor) and result.grad_fn:
            # The edge, and not the tensor, which the model may go on to change in place.
            self.calls.append((get_gradient_edge(result), function, args, options, used))
        return result
