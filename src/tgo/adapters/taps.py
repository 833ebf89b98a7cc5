"""Chooses a model's layers, and settles how each one's output becomes tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from tgo.adapters import experiments
from tgo.adapters.adapter import FINAL, Adapter, Tap, unwrap
from tgo.adapters.experiments import Call, Joined
from tgo.console import say
from tgo.errors import TgoError, listing

Axes = str | Mapping[str, str] | None  # for every layer, or by layer
WRAPPER_PARTS = ("_orig_mod", "module")


def default_taps(adapter: Adapter) -> list[Tap]:
    if type(adapter) is Adapter:
        raise TgoError(f"Name the layers to observe. The model has: {_module_names(adapter)}.")
    return [*adapter.inner_layers(), Tap(FINAL, None, "final", "NC")]


def named_taps(adapter: Adapter, names: Sequence[str]) -> list[Tap]:
    """By the names of modules, with or without their wrappers', or of the default layers."""
    modules = dict(adapter.model.named_modules(remove_duplicate=False))
    modules = {_plain(name): unwrap(m) for name, m in modules.items() if name} | modules
    defaults = [] if type(adapter) is Adapter else default_taps(adapter)
    by_module, by_name = {t.module: t for t in defaults}, {t.name: t for t in defaults}
    taps, missing = [], []
    for name in dict.fromkeys(names):
        if name and (module := modules.get(name, modules.get(_plain(name)))) is not None:
            module = unwrap(module)
            taps.append(replace(by_module.get(module, Tap(name, module)), name=name))
        elif name in by_name:
            taps.append(by_name[name])
        else:
            missing.append(repr(name))
    if missing or not taps:
        problem = f"There is no layer {listing(missing)}" if missing else "Name the layers"
        raise TgoError(f"{problem}. The model has: {_module_names(adapter)}.")
    return taps


def settle(
    adapter: Adapter,
    taps: Sequence[Tap],
    example: torch.Tensor,
    pooling: str,
    axes: Axes = None,
    optional: bool = False,
) -> list[Tap]:
    """Fills in axes and tokens. With `optional`, a layer that cannot be tapped is left out."""
    if isinstance(axes, Mapping) and (unknown := set(axes) - {tap.name for tap in taps}):
        raise TgoError(f"`axes` names {listing(sorted(unknown))}, which is not among the layers.")
    hooked, two = [tap for tap in taps if tap.module is not None], example[[0, -1]]
    first = experiments.run_trial(adapter, hooked, two)
    second = experiments.run_trial(adapter, hooked, experiments.other_images(two, 3))
    settled, problems = {tap.name: tap for tap in taps}, []
    for tap, calls, others in zip(hooked, first.calls, second.calls, strict=True):
        try:
            given = axes.get(tap.name) if isinstance(axes, Mapping) else axes
            call = _only_call(tap, calls)
            found = _with_axes(adapter, tap, two, call, _only_call(tap, others), given)
            joined = experiments.learned_tokens(first, second, call.joins)
            settled[tap.name] = _with_tokens(adapter, found, call, joined, pooling)
        except TgoError:
            if not optional:
                raise
            problems.append(settled.pop(tap.name).name)
    if optional and not hooked:
        say("tgo knows no inner layer of this model, and measures only `final`.")
    if problems:
        say(f"tgo cannot tap {listing(problems)} of this model, and measures the rest.")
    return list(settled.values())


def _only_call(tap: Tap, calls: list[Call]) -> Call:
    if len(calls) != 1:
        raise TgoError(
            f"Layer {tap.name} ran {len(calls)} times in one forward pass. Choose a layer that "
            "runs once, such as the block around it."
        )
    if calls[0].shape is None or len(calls[0].shape) < 2:
        raise TgoError(f"Layer {tap.name} should return a tensor with images and channels.")
    return calls[0]


def _with_axes(
    adapter: Adapter, tap: Tap, two: torch.Tensor, call: Call, larger: Call, given: str | None
) -> Tap:
    assert call.shape is not None
    assert larger.shape is not None
    sizes = list(zip(call.shape, larger.shape, strict=False))
    grown = [axis for axis, (small, large) in enumerate(sizes) if small != large]
    if len(grown) != 1 or sizes[grown[0]] != (2, 3) or len(call.shape) != len(larger.shape):
        raise TgoError(
            f"Layer {tap.name} returned {call.shape} for two images and {larger.shape} for three, "
            "so no axis of it is the images. Choose another layer, such as the block around it."
        )
    for declared in (given, tap.axes):
        letters = (declared or "").upper()
        if len(letters) == len(sizes) and letters.count("C") == 1 and letters.find("N") == grown[0]:
            return replace(tap, axes=letters)
        if given:
            raise TgoError(
                f"`axes` is {given!r} for layer {tap.name}, which returned {call.shape} for two "
                f"images. Give a letter per axis, with one C and with N at position {grown[0]}."
            )
    channels = experiments.channel_axis(adapter, tap, two, call, grown[0])
    if channels is None:
        raise TgoError(
            f"Layer {tap.name} returned {call.shape} for two images, and no axis of it behaves "
            "like channels. An attention map has none: choose the block around it. Otherwise "
            f"name them with a letter per axis, as in axes={{{tap.name!r}: 'NCHW'}}."
        )
    letters = "".join({grown[0]: "N", channels: "C"}.get(a, "L") for a in range(len(sizes)))
    return replace(tap, axes=letters)


def _with_tokens(
    adapter: Adapter, tap: Tap, call: Call, joined: Joined | None, pooling: str
) -> Tap:
    assert call.shape is not None
    assert tap.module is not None
    count = tap.tokens(torch.empty(call.shape, device="meta")).shape[1]
    if len(call.shape) != 3 or count == 1:
        return tap
    if joined is None or count == joined.length - len(joined.learned):
        return replace(tap, class_token=0 if pooling == "cls" else None)
    declared, learned = adapter.has_class_token(tap.module), joined.learned
    # Where tokens have been merged since, only a model that declares them says which are left.
    sure = declared is not None or (count == joined.length and len(learned) == 1)
    if not sure and pooling == "auto":
        raise TgoError(
            f"Layer {tap.name} has {count} tokens. The model adds {len(learned)} of its own to "
            f"{joined.length - len(learned)} patches, and nothing says which is a class token. "
            'Give pooling="cls" for the first of them, or pooling="mean" for the patches\' mean.'
        )
    learned = tuple(position for position in learned if position < count)
    use_class_token = pooling == "cls" or (pooling == "auto" and declared is not False)
    return replace(
        tap, learned=learned, class_token=min(learned, default=0) if use_class_token else None
    )


def _plain(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPER_PARTS)


def _module_names(adapter: Adapter) -> str:
    names = [name for name, _ in adapter.model.named_modules(remove_duplicate=False) if name]
    return listing(names, 1000)
