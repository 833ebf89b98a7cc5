"""One pass of a user's model over a user's loader."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tgo.adapters import loaders
from tgo.adapters.batches import Unpack, labels_and_ids, split_batch, stacked_views_refused
from tgo.api.held import as_ids
from tgo.errors import TgoError
from tgo.extract.extractor import EXAMPLES, Extractor
from tgo.formats.features import Key
from tgo.models.device import device_of


class Extracted(NamedTuple):
    arrays: dict[Key, np.ndarray]
    labels: dict[str, list[Any]]  # by labelling
    ids: np.ndarray | None
    data_hash: str
    drawn: dict[int, torch.Tensor]  # a fixed draw of the inputs, by row


class LoaderPass:
    def __init__(self, loader: Any, unpack: Unpack | None) -> None:
        self.loader, self.unpack = loaders.each_image_once(loader), unpack
        self.expected = loaders.refuse_augmentation(self.loader, unpack)

    def run(self, extractor: Extractor, keep: int = 0) -> Extracted:
        """`keep` is how many of the inputs to draw."""
        if isinstance(self.loader, Iterator):  # it cannot start again
            return self._run(extractor, keep)
        return extractor.within_memory(lambda: self._run(extractor, keep))

    def _run(self, extractor: Extractor, keep: int) -> Extracted:
        model = extractor.adapter.model
        device = device_of(model)
        dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), None)
        columns: dict[tuple[str, str], list[Any]] = {}
        pixels, reservoir = hashlib.sha256(), Reservoir(keep)
        unmet = set(self.expected)

        def images() -> Iterator[torch.Tensor]:
            for raw in self.loader:
                batch = split_batch(raw, self.unpack)
                for key, values in batch.columns().items():
                    columns.setdefault(key, []).extend(values)
                reservoir.offer(batch.images)
                marks = loaders.marks_of(batch.images)
                pixels.update(b"".join(marks))
                unmet.difference_update(marks)
                yield batch.images.to(device, dtype if batch.images.is_floating_point() else None)

        known = loaders.ids_of(self.loader)
        with loaders.own_randomness(self.loader), stacked_views_refused():
            arrays = extractor.extract(images(), count=EXAMPLES if known is None else len(known))
        if unmet:
            raise loaders.augments()
        labels, ids = labels_and_ids(columns)
        count = len(next(iter(arrays.values())))
        if ids is None:
            ids = list(known if known is not None and len(known) == count else range(count))
        return Extracted(
            arrays, labels, as_ids(ids, count), pixels.hexdigest()[:32], reservoir.by_row()
        )


class Reservoir:
    """A uniform draw from a stream of unknown length (Vitter, 1985), the same every time."""

    def __init__(self, size: int) -> None:
        self.size, self.seen, self.rng = size, 0, np.random.default_rng(0)
        self.kept: dict[int, tuple[int, torch.Tensor]] = {}

    def offer(self, images: torch.Tensor) -> None:
        for image in images if self.size else ():
            slot = self.seen if self.seen < self.size else int(self.rng.integers(self.seen + 1))
            if slot < self.size:
                self.kept[slot] = self.seen, image.detach().to("cpu", copy=True)
            self.seen += 1

    def by_row(self) -> dict[int, torch.Tensor]:
        return dict(sorted(self.kept.values(), key=lambda item: item[0]))


def class_names(labels: list[str], classes: Sequence[str] | None) -> list[str]:
    """Gives labels that are whole numbers the data set's names."""
    if classes is None or not all(label.removeprefix("-").isdecimal() for label in labels):
        return labels
    if outside := [label for label in labels if not 0 <= int(label) < len(classes)]:
        raise TgoError(f"There is a label {outside[-1]}, but there are {len(classes)} class names.")
    return [str(classes[int(label)]) for label in labels]
