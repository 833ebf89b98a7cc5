"""Watching a model's modules as it runs, and leaving it as it was."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn


def first_tensor(output: Any) -> Any:
    """A module that returns several things puts its features first."""
    if isinstance(output, Mapping):
        output = list(output.values())
    return output[0] if isinstance(output, tuple | list) and output else output


@contextmanager
def outputs_of[T](
    modules: Sequence[nn.Module], take: Callable[[Any], T]
) -> Iterator[list[list[T]]]:
    """For each module, what `take` made of its output on each call."""
    taken: list[list[T]] = [[] for _ in modules]

    def hook(calls: list[T], _module: nn.Module, _inputs: Any, output: Any) -> None:
        calls.append(take(first_tensor(output)))

    with ExitStack() as hooks:
        for module, calls in zip(modules, taken, strict=True):
            hooks.enter_context(module.register_forward_hook(partial(hook, calls)))
        yield taken


@contextmanager
def evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Also uncompiled: compiled code does not call hooks that were added after it."""
    # Module by module: a frozen batch norm inside a training model must stay frozen.
    modes = [(module, module.training) for module in model.modules()]
    may_be_compiled = "torch._dynamo" in sys.modules
    model.eval()
    try:
        with torch.compiler.set_stance("force_eager") if may_be_compiled else nullcontext():
            yield
    finally:
        for module, training in modes:
            module.training = training
