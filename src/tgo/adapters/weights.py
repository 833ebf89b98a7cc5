"""Finds a model's weights in a checkpoint that was trained elsewhere."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tgo.adapters.torch_files import read_tensors
from tgo.errors import TgoError, listing

Weights = dict[str, torch.Tensor]

WRAPPERS = re.compile(r"(?<![^.])_orig_mod\.")
# What pretraining keeps beside an encoder's own weights.
PRETRAINING = re.compile(r"(decoder|mask_token|mask_ratio|head\.|fc\.|predictor|projector|lm_head)")
SECONDARY = re.compile(r"(?<![a-z])(ema|student|swa|avg|average)", re.IGNORECASE)


class Found(NamedTuple):
    name: str  # where in the file, as in `state_dict.model`
    weights: Weights
    others: list[str]  # the other sets of weights that fit the model


def find_weights(path: Path, model: torch.nn.Module, choice: str | None) -> Found:
    """The trained weights rather than their average, but a teacher's rather than its student's."""
    tensors = {WRAPPERS.sub("", name): tensor for name, tensor in _flat(read_tensors(path), "")}
    candidates = _candidates(tensors, list(model.state_dict()))
    if not candidates:
        raise TgoError(
            f"{path} has no weights of this model. "
            + (f"It has: {listing(tensors, 4)}." if tensors else "It has no tensors at all.")
        )
    names = list(candidates)
    if choice:
        chosen = [name for name in names if name == choice] or [n for n in names if choice in n]
    else:
        chosen = [name for name in names if not SECONDARY.search(name)] or names
    if len(chosen) != 1:
        problem = f"--weights {choice} fits {len(chosen)} of them." if choice else ""
        raise TgoError(
            f"{path} has these weights of the model: {listing(names)}. "
            + (problem or "Choose with --weights NAME.")
        )
    return Found(chosen[0], candidates[chosen[0]], [name for name in names if name != chosen[0]])


def fit_head(model: Any, weights: Weights) -> None:
    """Gives a timm model a classifier of the size that the weights have, or none."""
    head = model.get_classifier()
    head = head[0] if isinstance(head, tuple) else head
    names = [name for name, module in model.named_modules() if module is head]
    stored = weights.get(f"{names[0]}.weight") if names else None
    model.reset_classifier(0 if stored is None else len(stored))


def load_weights(model: torch.nn.Module, weights: Weights, path: Path) -> list[str]:
    """All or nothing. Returns the names of the pretraining parts that it passed over."""
    expected = model.state_dict()
    extra = [key for key in weights if key not in expected]
    problems = {
        "It lacks": [k for k in expected if k not in weights and "num_batches_tracked" not in k],
        "The model lacks": [key for key in extra if not PRETRAINING.match(key)],
        "Shapes differ": [
            f"{key} is {tuple(weights[key].shape)}, not {tuple(tensor.shape)}"
            for key, tensor in expected.items()
            if key in weights and weights[key].shape != tensor.shape
        ],
    }
    if found := [f"{what}: {listing(keys, 4, '; ')}." for what, keys in problems.items() if keys]:
        raise TgoError(f"{path} does not fit the model. {' '.join(found)}")
    model.load_state_dict(expected | {key: weights[key] for key in expected if key in weights})
    return list(dict.fromkeys(key.partition(".")[0] for key in extra))


def _flat(content: Any, prefix: str) -> Iterator[tuple[str, torch.Tensor]]:
    """Nested dicts and dotted prefixes come to the same."""
    if isinstance(content, torch.Tensor):
        yield prefix.removesuffix("."), content
    elif isinstance(content, Mapping):
        for key, value in content.items():
            yield from _flat(value, f"{prefix}{key}.")


def _candidates(tensors: Weights, expected: list[str]) -> dict[str, Weights]:
    """By prefix: the groups that have most of the model's names."""
    wanted = set(expected)
    counts: dict[str, int] = {}
    for name in tensors:
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name))):
            if name[start:] in wanted:
                counts[name[:start]] = counts.get(name[:start], 0) + 1
    prefixes = [prefix for prefix, count in counts.items() if count > len(wanted) / 2]
    candidates = {}
    for prefix in prefixes:
        inner = tuple(p for p in prefixes if p != prefix and p.startswith(prefix))
        own = [name for name in tensors if name.startswith(prefix) and not name.startswith(inner)]
        label = prefix.removesuffix(".") or "the top level"
        candidates[label] = {name.removeprefix(prefix): tensors[name] for name in own}
    return candidates
