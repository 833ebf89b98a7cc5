"""Takes the images, labels and ids out of a loader's batches."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from tgo.errors import TgoError, listing
from tgo.formats.manifest import CLASS
from tgo.geometry.backend import to_numpy

Unpack = Callable[[Any], tuple[Any, ...]]

IMAGE_KEYS = ("image", "images", "pixel_values", "img", "imgs", "input", "inputs", "x", "data")
LABEL_KEYS = ("label", "labels", "target", "targets", "y", "class")
ID_KEYS = ("id", "ids", "image_id", "path", "paths", "file_name", "filename")
HOW = "Say what to take with batch=, as in batch=lambda b: (b[0], b[2]) for (images, labels)."


class Batch(NamedTuple):
    images: torch.Tensor
    labels: dict[str, Any]  # by labelling
    ids: Any = None
    unnamed: tuple[Any, ...] = ()  # items that may be labels or ids, until all have been seen

    def columns(self) -> dict[tuple[str, str], list[Any]]:
        found = {("labels", name): values for name, values in self.labels.items()}
        found |= {("unnamed", str(place)): values for place, values in enumerate(self.unnamed, 1)}
        found["ids", ""] = self.ids
        return {
            key: to_numpy(v).tolist()
            for key, v in found.items()
            if _is_column(v) or key[0] == "labels"
        }


def split_batch(batch: Any, unpack: Unpack | None) -> Batch:
    if unpack is not None:
        batch = unpack(batch)
    if isinstance(batch, Mapping):
        images = batch[_key(batch, IMAGE_KEYS, "images")]
        ids = [key for key in batch if str(key).lower() in ID_KEYS][:1]
        has_more = len(batch) > 1 + len(ids)
        labels = batch[_key(batch, LABEL_KEYS, "labels")] if has_more else None
        return Batch(_as_images(images), _by_labelling(labels), *(batch[key] for key in ids))
    images, *rest = batch if isinstance(batch, tuple | list) else [batch]
    if any(getattr(item, "shape", None) == getattr(images, "shape", ()) for item in rest):
        raise _several_views()
    if unpack is None and len(rest) > 1:
        return Batch(_as_images(images), {}, None, tuple(map(_without_unit_axis, rest)))
    return Batch(_as_images(images), _by_labelling(rest[0] if rest else None), *rest[1:2])


def labels_and_ids(
    columns: Mapping[tuple[str, str], list[Any]],
) -> tuple[dict[str, list[Any]], list[Any] | None]:
    """From all batches' columns. Of several unnamed ones, an index is one that never repeats."""
    labels = {name: values for (kind, name), values in columns.items() if kind == "labels"}
    ids = columns.get(("ids", ""))
    unnamed = {name: values for (kind, name), values in columns.items() if kind == "unnamed"}
    if unnamed:
        whole = {
            n: c for n, c in unnamed.items() if not any(isinstance(v, float) and v % 1 for v in c)
        }
        repeating = [place for place, column in whole.items() if not _all_differ(column)]
        if len(repeating) != 1:
            raise TgoError(
                f"Each batch has several items, and {len(repeating)} of them could be the labels "
                f"(at {listing(repeating) or 'no position'}). {HOW}"
            )
        labels = {CLASS: whole.pop(repeating[0])}
        ids = next(iter(whole.values()), None)
    if any(len(column) > 2 and _all_differ(column) for column in labels.values()):
        raise TgoError(f"No two images have the same label. Is it their index? {HOW}")
    return labels, ids


def _by_labelling(labels: Any) -> dict[str, Any]:
    if isinstance(labels, Mapping):
        return {str(name): values for name, values in labels.items()}
    return {} if labels is None else {CLASS: labels}


def _key(batch: Mapping[Any, Any], usual: tuple[str, ...], what: str) -> Any:
    found = [key for key in batch if str(key).lower() in usual]
    if len(found) != 1:
        raise TgoError(
            f"Each batch has the keys {listing(batch)}, and no single one names the {what}. "
            "Say what to take with batch=, as in batch=lambda b: (b['photo'], b['kind'])."
        )
    return found[0]


def _as_images(images: Any) -> torch.Tensor:
    if isinstance(images, tuple | list):
        raise _several_views()
    if not isinstance(images, torch.Tensor | np.ndarray):
        raise TgoError(f"The images are a {type(images).__name__}, not a tensor or array. {HOW}")
    return (
        images if isinstance(images, torch.Tensor) else torch.tensor(np.ascontiguousarray(images))
    )


@contextmanager
def stacked_views_refused() -> Iterator[None]:
    """Five axes may be a video or a volume. Only the model's refusal shows that they are views."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if re.search(r"conv2d.*size: \[(\d+, ){4}\d+\]|values to unpack \(expected 4", str(error)):
            raise _several_views() from error
        raise


def _several_views() -> TgoError:
    return TgoError(
        "Each batch has several views of its images, or a list of images. tgo measures one view, "
        "without augmentation: give it a loader with the evaluation transform, or take one view "
        "with batch=, as in batch=lambda b: (b[0][0], b[1])."
    )


def _without_unit_axis(item: Any) -> Any:
    return item[:, 0] if tuple(getattr(item, "shape", ()))[1:] == (1,) else item


def _is_column(item: Any) -> bool:
    return isinstance(item, tuple | list) or getattr(item, "ndim", 0) == 1


def _all_differ(column: list[Any]) -> bool:
    return len(set(map(str, column))) == len(column)
