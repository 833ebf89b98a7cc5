"""Makes a user's loader give each of its images once, and the same ones every time."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import data

from tgo.adapters.batches import Unpack, split_batch
from tgo.errors import TgoError
from tgo.geometry.backend import to_numpy

CHECKED_IMAGES = 24  # a flip that hits every other image misses all of these once in 10 million
MARKED_VALUES = 64
WHOLE_SET = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler)


def each_image_once(loader: Any) -> Any:
    """A plain DataLoader is built again without its shuffling, sharding, weights or drop_last."""
    if type(loader) is not data.DataLoader:
        _refuse_partial(loader)
        return loader
    if isinstance(loader.dataset, data.IterableDataset):
        return _like(loader, None, loader.num_workers)
    if loader.batch_sampler is None:  # the data set does its own batching
        _refuse_partial(loader)
        return loader
    return _like(loader, _rows(loader), loader.num_workers)


def is_indexed(loader: Any) -> bool:
    """Whether `loader.sampler` lists the dataset indices that the loader yields, in order."""
    return type(loader) is data.DataLoader and isinstance(loader.sampler, list)


def is_shuffled(loader: Any, unpack: Unpack | None) -> bool:
    """Whether the order of the first samples depends on the seed."""
    if isinstance(loader, Iterator | list | tuple):
        return False
    return _first_marks(loader, unpack, 1) != _first_marks(loader, unpack, 2)


def ids_of(loader: Any) -> np.ndarray | None:
    """Paths below the root for torchvision's folders, and otherwise positions in the data set."""
    if not is_indexed(loader):
        return None
    dataset, rows = loader.dataset, np.array(loader.sampler)
    while isinstance(dataset, data.Subset):
        rows = np.asarray(dataset.indices)[rows]
        dataset = dataset.dataset
    samples, root = getattr(dataset, "samples", None), getattr(dataset, "root", None)
    if root is None or not isinstance(samples, list) or not isinstance(samples[0], tuple):
        return rows
    return np.array([Path(os.path.relpath(samples[row][0], root)).as_posix() for row in rows])


def classes_of(loader: Any) -> Any:
    dataset = getattr(loader, "dataset", None)
    while isinstance(dataset, data.Subset):
        dataset = dataset.dataset
    return getattr(dataset, "classes", None)


def refuse_augmentation(loader: Any, unpack: Unpack | None) -> set[bytes]:
    """Loads the first images under two seeds. Where the seed also changes their order, that shows
    nothing yet, so this returns the marks that a whole pass must meet again."""
    if isinstance(loader, Iterator | list | tuple):
        return set()
    if not is_indexed(loader):
        return set(_first_marks(loader, unpack, 1))
    start = _like(loader, loader.sampler[:CHECKED_IMAGES], 0)
    if _first_marks(start, unpack, 1) != _first_marks(start, unpack, 2):
        raise augments()
    return set()


def marks_of(images: torch.Tensor) -> list[bytes]:
    """Enough of each image's values to tell it from another."""
    flat = images.flatten(1)
    return [row.tobytes() for row in to_numpy(flat[:, :: flat.shape[1] // MARKED_VALUES | 1])]


def augments() -> TgoError:
    return TgoError(
        "The loader gives other pixels each time: it augments at random, which blurs the "
        "classes. Give tgo a loader with the evaluation transform."
    )


def _first_marks(loader: Any, unpack: Unpack | None, seed: int) -> list[bytes]:
    marks: list[bytes] = []
    with own_randomness(loader, seed):
        for batch in loader:
            marks += marks_of(split_batch(batch, unpack).images)
            if len(marks) >= CHECKED_IMAGES:
                break
    return marks


@contextmanager
def own_randomness(loader: Any, seed: int = 0) -> Iterator[None]:
    """Fixed seeds inside, and every random state as it was afterwards."""
    owners = (loader, getattr(loader, "sampler", None))
    generators = [torch.default_generator, *(getattr(owner, "generator", None) for owner in owners)]
    if torch.cuda.is_initialized():
        generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
    states = [(g, g.get_state()) for g in generators if isinstance(g, torch.Generator)]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    for generator, _ in states:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for generator, state in states:
            generator.set_state(state)


def _rows(loader: Any) -> list[Any]:
    plain = type(loader.batch_sampler) is data.BatchSampler
    sampler = loader.batch_sampler.sampler if plain else loader.batch_sampler
    if isinstance(sampler, WHOLE_SET):
        return list(range(len(loader.dataset)))
    if isinstance(sampler, data.WeightedRandomSampler):
        return list(sampler.weights.nonzero()[:, 0].tolist())
    if isinstance(sampler, data.SubsetRandomSampler):
        return sorted(set(to_numpy(sampler.indices).tolist()))
    draws = []
    for seed in (1, 2):
        with own_randomness(loader, seed):
            draws.append(sorted({int(row) for row in (sampler if plain else chain(*sampler))}))
    if draws[0] != draws[1] or _is_sharded(sampler):
        raise _partial_sampler(sampler)
    return draws[0]


def _like(loader: Any, rows: list[Any] | None, workers: int) -> Any:
    size = loader.batch_size
    if size is None and rows is not None:
        with own_randomness(loader):
            size = len(next(iter(loader.batch_sampler)))
    return data.DataLoader(
        loader.dataset,
        size,
        sampler=rows,
        num_workers=workers,
        collate_fn=loader.collate_fn,
        pin_memory=loader.pin_memory,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context if workers else None,
    )


def _refuse_partial(loader: Any) -> None:
    """For loaders that tgo cannot build again."""
    inner = getattr(loader, "loader", loader)
    batches = getattr(inner, "batch_sampler", None)
    if getattr(inner, "drop_last", False) or getattr(batches, "drop_last", False):
        raise TgoError("The loader drops its last batch. Give tgo one with drop_last=False.")
    for sampler in (getattr(inner, "sampler", None), batches):
        repeats = isinstance(sampler, data.WeightedRandomSampler)
        if repeats or getattr(sampler, "replacement", False) or _is_sharded(sampler):
            raise _partial_sampler(sampler)


def _is_sharded(sampler: Any) -> bool:
    return any(getattr(sampler, name, 1) > 1 for name in ("num_replicas", "num_processes"))


def _partial_sampler(sampler: Any) -> TgoError:
    return TgoError(
        f"The loader's {type(sampler).__name__} gives only a part of the images, or another part "
        "each time. Give tgo a plain DataLoader over the images to measure."
    )
