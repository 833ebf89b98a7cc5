"""Which of a source's images `tgo observe` draws for each set."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tgo.api.held import with_main
from tgo.console import say
from tgo.errors import TgoError, listing
from tgo.formats.manifest import HELD_OUT, TRAIN, LeftOut
from tgo.prepare.params import DataParams
from tgo.sources.found import Entry
from tgo.sources.groups import NO_GROUPS, read_with_optional_groups
from tgo.sources.listing import Listing
from tgo.sources.screening import SHARED_GROUP_REASON
from tgo.sources.splits import draw_order


@dataclass(frozen=True)
class SetDraw:
    """One set's images, and the order in which they enter its sample."""

    listed: Listing
    entries: list[Entry]
    ranks: np.ndarray  # each entry's index in that order
    size: int  # the sample's limit
    left_out: list[LeftOut]

    def take_indices(self, reserve_fraction: float = 0) -> np.ndarray:
        """Return the indices of the sample's entries and of a reserve, in ascending order."""
        return np.flatnonzero(self.ranks < self.size * (1 + reserve_fraction))

    def collect_classes(self) -> set[tuple[str, str]]:
        """Return the labelling and name of every class in the sample."""
        entries = (self.entries[index] for index in self.take_indices())
        return {
            (labelling, label)
            for entry in entries
            for labelling, label in zip(
                self.listed.labellings, (entry.label, *entry.other_labels), strict=True
            )
            if label is not None
        }


def list_sets(data: DataParams, sources_by_set: Mapping[str, str]) -> dict[str, Listing]:
    """List `data.source` and the further sets, and print how each was read."""

    def list_set(source: str, group_column: str) -> Listing:
        return data.model_copy(update={"source": source, "group_column": group_column}).listing()

    listings = {}
    for name, source in with_main(data.source, sources_by_set).items():
        listings[name] = (
            data.listing()
            if name == HELD_OUT
            else read_with_optional_groups(partial(list_set, source), data.group_column, name)
        )
        say(listings[name].account())
    return listings


def draw_set(
    name: str, listed: Listing, data: DataParams, has_checkpoints: bool = False
) -> SetDraw:
    """Draw from the held-out split or, for the set named train, the training one.

    Args:
        has_checkpoints: Whether the weights are the user's, which may have been trained on the
            training split. Held-out images of its groups are then excluded.
    """
    entries = [e for e in listed.entries if e.split in (None, "train" if name == TRAIN else "val")]
    left_out = list(listed.left_out)
    if has_checkpoints and name != TRAIN and (shared_groups := listed.shared_groups):
        leaked_ids = [entry.id for entry in entries if entry.group in shared_groups]
        entries = [entry for entry in entries if entry.group not in shared_groups]
        if len({entry.label for entry in entries}) < 2:
            raise TgoError(
                f"In {listed.source}, fewer than two classes have held-out images whose "
                f"{listed.group_column} is absent from the training split. If the checkpoints were "
                "trained on that split, give images of other groups. If not, remove the splits "
                f"from the table. To ignore the groups, add --group-column {NO_GROUPS}."
            )
        left_out.append(LeftOut.of(SHARED_GROUP_REASON, leaked_ids))
        say(left_out[-1].sentence)
    labels = np.unique([entry.label or "" for entry in entries], return_inverse=True)[1]
    order = draw_order(labels, data.balanced, np.random.default_rng(data.seed))
    size = max(data.sample, 2 * int(labels.max() + 1))
    return SetDraw(listed, entries, np.argsort(order), size, left_out)


def draw_training_set(
    draws: Mapping[str, SetDraw], data: DataParams, is_enabled: bool
) -> SetDraw | None:
    """Return the main source's training split, or None if it has none or it is not measured."""
    listed = draws[HELD_OUT].listed
    if not any(entry.split == "train" for entry in listed.entries):
        return None
    if not is_enabled:
        say(
            f"Only the held-out images are measured. `--set train={data.source}` adds the "
            "training images, and judges their labels too."
        )
        return None
    train = replace(draw_set(TRAIN, listed, data), left_out=[])  # the main set lists those
    classes = set().union(*(draw.collect_classes() for draw in draws.values()))
    if missing := sorted(name for _, name in classes - train.collect_classes()):
        say(f"The training images are not measured: their sample has no {listing(missing)}.")
        return None
    say("The training images are measured as the set train, and the probes are fitted on them.")
    return train
