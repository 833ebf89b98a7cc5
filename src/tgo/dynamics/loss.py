"""A classifier's loss on a fixed draw of images, as a function of its weights."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy

from tgo.adapters.adapter import Adapter
from tgo.adapters.calls import evaluation_mode
from tgo.models.device import device_of, tuned, whole_float32
from tgo.models.shortcut import unused_tokens_skipped
from tgo.models.transfer import copy_to_device

Weights = dict[str, torch.Tensor]
BATCH_VALUES = {"cpu": 2**20, "cuda": 2**23, "mps": 2**21}  # of the images in one batch


class _Logits(nn.Module):
    def __init__(self, adapter: Adapter) -> None:
        super().__init__()
        self.model, self.logits = adapter.model, adapter.logits

    def forward(self, inputs: torch.Tensor) -> torch.Tensor | None:
        return self.logits(inputs)


class Loss:
    """It works on float32 views of the weights, so the model and its gradients stay as they are."""

    def __init__(self, adapter: Adapter, inputs: torch.Tensor, targets: torch.Tensor) -> None:
        self.adapter, self.device, self._module = (
            adapter,
            device_of(adapter.model),
            _Logits(adapter),
        )
        self.inputs, self.targets = _single(inputs), targets
        self.weights = {name: _single(p) for name, p in adapter.model.named_parameters()}
        self.buffers = {name: _single(b) for name, b in adapter.model.named_buffers()}
        self.batch_size = max(2, BATCH_VALUES[self.device.type] // inputs[0].numel())
        self.memory_fraction = 1.0  # of the device's available memory; halved with the batches

    @cached_property
    def _device_inputs(self) -> torch.Tensor:
        """Copied on first use, so that running out of memory here is handled like any other."""
        return self.inputs.to(self.device)

    def __len__(self) -> int:
        return len(self.inputs)

    @contextmanager
    def running(self) -> Iterator[None]:
        model = self.adapter.model
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            stack.enter_context(torch.autocast(self.device.type, enabled=False))
            stack.enter_context(evaluation_mode(model))
            stack.enter_context(self.adapter.evaluating())
            stack.enter_context(unused_tokens_skipped(model))
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))  # the fused have no second derivative
            stack.enter_context(whole_float32())
            yield

    def batches(self, size: int | None = None) -> list[slice]:
        size = size or self.batch_size
        return [slice(start, min(start + size, len(self))) for start in range(0, len(self), size)]

    def halve_batches(self) -> int:
        self.batch_size = min(self.batch_size, len(self)) // 2
        self.memory_fraction /= 2
        return self.batch_size

    def logits(self, weights: Mapping[str, torch.Tensor], rows: slice) -> torch.Tensor:
        state = {f"model.{name}": t for name, t in chain(self.buffers.items(), weights.items())}
        logits: torch.Tensor = torch.func.functional_call(
            self._module, state, self._device_inputs[rows].clone()
        )
        return logits

    def of_images(self, weights: Mapping[str, torch.Tensor], rows: slice) -> torch.Tensor:
        targets = copy_to_device(self.targets[rows], self.device)
        return cross_entropy(self.logits(weights, rows), targets, reduction="none")

    @torch.no_grad()
    def at(self, weights: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """Each image's loss, in float64 on the host."""
        with tuned(self.adapter.model, "fp32"):
            losses = [self.of_images(weights, rows) for rows in self.batches()]
        return torch.cat(losses).cpu().double()

    def leaves(self, names: Collection[str] | None = None) -> Weights:
        """The weights, with gradients asked for all or for the named ones."""
        return {
            name: weight.detach().requires_grad_(names is None or name in names)
            for name, weight in self.weights.items()
        }

    def unflatten(self, vector: torch.Tensor) -> Weights:
        parts = vector.split([weight.numel() for weight in self.weights.values()])
        return {
            name: p.view(w.shape) for (name, w), p in zip(self.weights.items(), parts, strict=True)
        }


def _single(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().float() if tensor.is_floating_point() else tensor.detach()
