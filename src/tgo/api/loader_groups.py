"""Aligns the `groups` argument of a `Recorder` with the samples that its loaders yield."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tgo.adapters import loaders
from tgo.api.held import as_groups
from tgo.api.loader_pass import LoaderPass
from tgo.errors import TgoError, listing
from tgo.formats.manifest import HELD_OUT

GroupsFn = Callable[[np.ndarray], np.ndarray | None]  # from a pass's ids to its group names


def resolve_groups(groups: Any, passes_by_set: Mapping[str, LoaderPass]) -> dict[str, GroupsFn]:
    """Validate `groups`, as `Recorder` documents it, and return a function for each set."""
    if groups is None or callable(groups):
        groups = dict.fromkeys(passes_by_set, groups)
    elif not isinstance(groups, Mapping):
        groups = {HELD_OUT: groups}
    # A set that is left out by mistake would let a probe see the groups that it is tested on.
    if set(groups) != set(passes_by_set):
        raise TgoError(
            f"groups should be a function of the id, or a dict with the keys "
            f"{listing(passes_by_set)}. Use None as the value for a set without groups."
        )
    return {name: _make_groups_fn(groups[name], passes_by_set[name]) for name in passes_by_set}


def _make_groups_fn(groups: Any, loader_pass: LoaderPass) -> GroupsFn:
    loader = loader_pass.loader
    if groups is None:
        return lambda _: None
    if callable(groups):
        return lambda ids: as_groups([groups(id_) for id_ in ids.tolist()], len(ids))
    if loaders.is_indexed(loader):
        groups = np.asarray(as_groups(groups, len(loader.dataset)))[loader.sampler]
    elif loaders.is_shuffled(loader, loader_pass.unpack):
        raise TgoError(
            "groups cannot be aligned with this loader, because its order is random. Turn off "
            "its shuffling, or let it yield ids and pass a function of the id."
        )
    return lambda ids: as_groups(groups, len(ids))
