"""The adapter of a plain torch model, which knows nothing, and what a family may add to it."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from tgo.adapters.calls import first_tensor
from tgo.formats.manifest import Role
from tgo.models.transfer import get_index_tensor

FINAL = "final"


@dataclass(frozen=True)
class Tap:
    """One layer of a model."""

    name: str
    module: nn.Module | None  # None for what `Adapter.forward` returns
    role: Role | None = None
    # A letter per axis: N for images, C for channels, any other for space. None if unknown.
    axes: str | None = None
    learned: tuple[int, ...] = ()  # positions of the tokens that are no patch of the image
    class_token: int | None = None

    def tokens(self, output: torch.Tensor) -> torch.Tensor:
        """The module's output as images × tokens × channels."""
        assert self.axes is not None
        ordered = output.movedim((self.axes.index("N"), self.axes.index("C")), (0, -1))
        return ordered[:, None] if output.ndim == 2 else ordered.flatten(1, -2)

    def patches(self, tokens: torch.Tensor) -> torch.Tensor:
        if self.learned == tuple(range(len(self.learned))):
            return tokens[:, len(self.learned) :]
        patch_indices = tuple(i for i in range(tokens.shape[1]) if i not in self.learned)
        return tokens[:, get_index_tensor(patch_indices, tokens.device)]


class Adapter:
    def __init__(self, model: nn.Module) -> None:
        self.model: Any = model

    @staticmethod
    def claims(model: nn.Module) -> bool:
        """Whether the model is of this family."""
        return False

    def inner_layers(self) -> list[Tap]:
        """The layers to observe unless the user names others, shallowest first."""
        return []

    def forward(self, inputs: torch.Tensor) -> Any:
        """Runs the model. A family returns `final`: what the classifier sees."""
        return self.model(inputs)

    def logits(self, inputs: torch.Tensor) -> Any:
        """The classifier's scores, or None if the model has no classifier."""
        output = self.model(inputs)
        return output.get("logits") if isinstance(output, Mapping) else first_tensor(output)

    def evaluating(self) -> AbstractContextManager[object]:
        """Turns off what the model does at random even in evaluation mode."""
        return nullcontext()

    def has_class_token(self, module: nn.Module) -> bool | None:
        """Whether the first learned token that passes this module is one. None if unknown."""
        for owner in self._owners(module):
            if any(getattr(owner, n, None) is not None for n in ("cls_token", "class_token")):
                return True
            if hasattr(owner, "num_prefix_tokens"):
                return False
        return None

    def _owners(self, module: nn.Module) -> list[nn.Module]:
        """The modules around it, innermost first, and their embeddings."""
        path = next(name for name, m in self.model.named_modules() if m is module).split(".")
        around = [self.model.get_submodule(".".join(path[:n])) for n in reversed(range(len(path)))]
        return [part for m in around for part in (m, getattr(m, "embeddings", m))]


def adapt(model: nn.Module) -> Adapter:
    package = importlib.import_module("tgo.adapters.families")
    for family in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(family.name)
    model = unwrap(model)
    return next((f for f in Adapter.__subclasses__() if f.claims(model)), Adapter)(model)


def unwrap(model: nn.Module) -> nn.Module:
    """The model inside torch.compile, DataParallel, DDP, an average or transformers' wrapper."""
    wrappers = (
        nn.DataParallel,
        nn.parallel.DistributedDataParallel,
        torch.optim.swa_utils.AveragedModel,
    )
    if isinstance(model, wrappers):
        return unwrap(model.module)
    if comes_from(model, "transformers") and "timm_model" in model._modules:
        return model._modules["timm_model"] or model
    return unwrap(compiled) if (compiled := model._modules.get("_orig_mod")) is not None else model


def comes_from(model: nn.Module, package: str) -> bool:
    """Whether its class, or one that it derives from, is defined there."""
    return any(kind.__module__.startswith(f"{package}.") for kind in type(model).__mro__)


def numbered(modules: Any, role: Role, axes: str | None) -> list[Tap]:
    return [Tap(f"{role}_{n:02d}", module, role, axes) for n, module in enumerate(modules, 1)]


@contextmanager
def input_of(head: nn.Module) -> Iterator[list[torch.Tensor]]:
    """Collects what a classifier's last linear layer is given or, if it has none, the head."""
    linear: list[nn.Module] = [module for module in head.modules() if isinstance(module, nn.Linear)]
    seen: list[torch.Tensor] = []
    with (linear or [head])[-1].register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        yield seen
