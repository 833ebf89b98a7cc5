"""Reduces each attention map as soon as it exists, and keeps the residual stream inside blocks."""

import math
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache

import numpy as np
import torch
from torch.nn.functional import interpolate

from tgo.adapters.adapter import Tap
from tgo.adapters.inside import Inside
from tgo.extract.reducers import Pooled, Rows
from tgo.formats.features import MIDSTREAM, MODEL, PER_IMAGE, Key
from tgo.models.transfer import get_index_tensor

CACHED_VALUES = {"cpu": 2**18, "cuda": 2**27, "mps": 2**24}  # of maps that are reduced at once
TINY = 1e-30
EXAMPLE_SIDE = 56


class Attention(Inside):
    """`examples` are the rows whose attention is rolled out."""

    def __init__(self, examples: Collection[int]) -> None:
        super().__init__()
        self.examples, self.seen = examples, 0
        self.rows: dict[Key, Rows] = defaultdict(Rows)
        self.streams: dict[str, Pooled] = {}
        self.rollouts: list[torch.Tensor] = []
        self.pictures: list[torch.Tensor] = []
        self._here: list[int] = []  # the examples' places in this batch
        self._means: list[torch.Tensor] = []
        self._last: tuple[Tap, tuple[int, int] | None] | None = None

    def start_batch(self, images: torch.Tensor) -> None:
        self.count, self.grids, self._means = len(images), [], []
        self._here = [
            row - self.seen for row in self.examples if 0 <= row - self.seen < len(images)
        ]
        self.seen += len(images)

    def attention(self, tap: Tap, maps: torch.Tensor, mixed: torch.Tensor | None) -> None:
        _, _, queries, keys = maps.shape
        if len(maps) != self.count or queries != keys or keys <= len(tap.learned) + 1:
            return  # windows, or attention to other tokens than the block's own
        grid = next((g for g in self.grids if math.prod(g) == keys - len(tap.learned)), None)
        step = max(1, CACHED_VALUES[maps.device.type] // maps[0].numel())
        with torch.autocast(maps.device.type, enabled=False):
            parts = [map_statistics(part.float(), tap.learned, grid) for part in maps.split(step)]
        for kind in parts[0]:
            self.rows[Key(PER_IMAGE + kind, tap.name)].append(torch.cat([p[kind] for p in parts]))
        if self._here:
            self._means.append(self._select_examples(maps).float().mean(1))
            self._last = tap, grid

    def midstream(self, tap: Tap, stream: torch.Tensor) -> None:
        self.streams.setdefault(tap.name, Pooled(tap)).update(tap.tokens(stream))

    def end_batch(self, images: torch.Tensor) -> None:
        if not (
            self._last and (grid := self._last[1]) and len({m.shape for m in self._means}) == 1
        ):
            return
        if images.ndim == 4 and images.shape[1] in (1, 3):
            self.rollouts.append(rollout(self._means, self._last[0]).unflatten(1, grid))
            self.pictures.append(self._select_examples(images))

    def _select_examples(self, batch: torch.Tensor) -> torch.Tensor:
        return batch[get_index_tensor(tuple(self._here), batch.device)]

    def compute(self) -> dict[Key, np.ndarray]:
        """Only what each image has once: a stack of blocks has no one map."""
        found = {key: rows.all() for key, rows in self.rows.items()}
        found |= {Key(MIDSTREAM, name): pooled.rows.all() for name, pooled in self.streams.items()}
        stacks = {key.layer for key, rows in found.items() if len(rows) != self.seen}
        whole = {key: rows for key, rows in found.items() if key.layer not in stacks}
        if len({each.shape[1:] for each in self.rollouts}) == 1:
            whole[Key("rollout", MODEL)] = torch.cat(self.rollouts).float().cpu().numpy()
            whole[Key("rollout_images", MODEL)] = torch.cat(
                [*map(_make_thumbnails, self.pictures)]
            ).numpy()
        return whole


def map_statistics(
    maps: torch.Tensor, learned: tuple[int, ...], grid: tuple[int, int] | None
) -> dict[str, torch.Tensor]:
    """Images × heads, from images × heads × tokens × tokens. The diversity has one column."""
    _, heads, tokens, _ = maps.shape
    floored = maps + TINY
    entropy = _entropy(floored) / tokens
    found = {"attention_entropy": entropy / math.log(tokens)}
    prefix_indices = get_index_tensor(learned, maps.device)
    patches = torch.ones(tokens, device=maps.device).index_fill_(0, prefix_indices, 0)
    if learned:
        found["attention_to_prefix"] = maps[..., prefix_indices].sum(-1) @ patches / patches.sum()
    if grid:
        # Without the prefix keys, and renormalised: a sink would otherwise look like a near patch.
        reach = (maps * _distances(grid, learned, maps.device)).sum(-1)
        found["attention_distance"] = (reach / (floored @ patches)) @ patches / patches.sum()
    if heads > 1:
        # JS = H((p + q)/2) − (H(p) + H(q))/2, and H((p + q)/2) = H(p + q)/2 + ln 2.
        sums = sum(
            _entropy(floored[:, h, None] + floored[:, h + 1 :]).sum(1) for h in range(heads - 1)
        )
        mixed = sums / (tokens * heads * (heads - 1)) + math.log(2)
        found["head_diversity"] = ((mixed - entropy.mean(1)) / math.log(2)).clamp(0, 1)[:, None]
    return found


def rollout(means: list[torch.Tensor], tap: Tap) -> torch.Tensor:
    """The pooled token's row of the product of (I + A)/2 over blocks (Abnar and Zuidema, 2020)."""
    row = means[0].new_zeros(len(means[0]), 1, means[0].shape[-1])
    patches = tuple(i for i in range(row.shape[-1]) if i not in tap.learned)
    pooled = patches if tap.class_token is None else (tap.class_token,)
    row.index_fill_(2, get_index_tensor(pooled, row.device), 1 / len(pooled))
    for mean in reversed(means):
        row = (row + row @ mean) / 2
    return row[:, 0, get_index_tensor(patches, row.device)]


def _make_thumbnails(images: torch.Tensor) -> torch.Tensor:
    """Resize (image_count, 1 or 3, height, width) inputs to channels-last RGB, on the host."""
    resized = interpolate(images.float().cpu(), [EXAMPLE_SIDE] * 2, mode="area")
    return resized.expand(-1, 3, -1, -1).permute(0, 2, 3, 1)


def _entropy(weights: torch.Tensor) -> torch.Tensor:
    """−Σ w ln w over queries and keys."""
    if weights.is_cuda:  # one pass over memory fewer; on a CPU, `entr` is not vectorized
        return torch.sum(torch.special.entr(weights), (-2, -1))
    return -weights.log().mul_(weights).sum((-2, -1))


@lru_cache(maxsize=4)
def _distances(
    grid: tuple[int, int], learned: tuple[int, ...], device: torch.device
) -> torch.Tensor:
    """Between tokens, in units of the image's longer side. Zero for those that are no patch."""
    places = torch.cartesian_prod(*(torch.arange(n, dtype=torch.float64) for n in grid)) / max(grid)
    count = len(places) + len(learned)
    patches = torch.tensor([i for i in range(count) if i not in learned])
    distances = torch.zeros(count, count)
    distances[patches[:, None], patches] = torch.cdist(places, places).float()
    return distances.to(device)
