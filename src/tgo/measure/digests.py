"""Layers' digests on disk, for the second pass to read and to keep large ones out of memory."""

from collections.abc import Iterator, MutableMapping
from itertools import product
from pathlib import Path

import numpy as np

from tgo.formats.storage import reading, writing
from tgo.geometry.pair import Digest, copy_digest_to_host
from tgo.measure.plan import Plan

MEMORY = 2**27  # values of one checkpoint's digests that may stay in memory as well

Key = tuple[str, str]  # set and layer


class DigestFolder(MutableMapping[Key, Digest]):
    def __init__(self, folder: Path, plan: Plan) -> None:
        keys = product(plan.sets, plan.layers)
        self.paths = {key: folder / f"{index}.npz" for index, key in enumerate(keys)}
        self.held: dict[Key, Digest] = {}
        self.room = MEMORY

    def __getitem__(self, key: Key) -> Digest:
        if key in self.held:
            return self.held[key]
        with reading(self.paths[key]), np.load(self.paths[key]) as stored:
            return dict(stored)

    def __setitem__(self, key: Key, digest: Digest) -> None:
        digest = copy_digest_to_host(digest)
        with writing(self.paths[key]) as partial:
            np.savez(partial, allow_pickle=False, **digest)
        self.room -= sum(values.size for values in digest.values())
        if self.room >= 0:
            self.held[key] = digest

    def __delitem__(self, key: Key) -> None:
        self.held.pop(key, None)
        self.paths[key].unlink()

    def __iter__(self) -> Iterator[Key]:
        return (key for key, path in self.paths.items() if path.exists())

    def __len__(self) -> int:
        return sum(1 for _ in self)
