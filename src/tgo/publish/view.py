"""Results arranged the way charts want them: a checkpoint × layer grid per metric."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from tgo.formats import pairing
from tgo.formats.features import MODEL
from tgo.formats.metric_info import TIERS, MetricInfo, Tier
from tgo.formats.results import Results
from tgo.publish.quantity import Quantity, Z

SETTLED_WITHIN = 0.05
MODEL_DEPTH = 1.2  # where charts put the whole model


@dataclass(frozen=True)
class Grid:
    """Arrays of checkpoints × layers, NaN where undefined."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    chance: np.ndarray


class View:
    """Of one set and labelling: the first, unless `results` has been narrowed to another.

    Gradients and curvature have the whole model as a last layer, and fewer checkpoints. So they
    are a view of their own, `whole`.
    """

    def __init__(self, results: Results, of_model: bool = False) -> None:
        self.results, self.of_model = results.select(), of_model
        self.manifest = manifest = self.results.manifest
        self.layers, self.classes = manifest.layers, manifest.classes
        self.roles: list[str | None] = [place.role for place in manifest.places.values()]
        # Layers of unknown order are spread evenly, only so that charts can part them.
        known = [place.depth for place in manifest.places.values()]
        self.depths = np.array(known) if manifest.ordered else np.linspace(0, 1, len(known))
        own = [
            name for name, info in manifest.metrics.items() if (info.shape == "model") == of_model
        ]
        self.rows = self.results.geometry[self.results.geometry.metric.isin(own)]
        times = manifest.checkpoints
        if of_model:
            inner = np.isin(self.layers, self.rows.layer.unique())
            self.layers = [*compress(self.layers, inner), MODEL]
            self.roles = [*compress(self.roles, inner), MODEL]
            self.depths = np.append(self.depths[inner], MODEL_DEPTH)
            times = [time for time in times if time.step in set(self.rows.step)]
        self.steps = [time.step for time in times]
        # The time axis: in epochs where they are known, and else in what `time_label` says.
        self.times = np.array([time.step if time.epoch is None else time.epoch for time in times])
        self.time_label = manifest.time_label
        self.has_timeline = len(self.steps) > 1

    @cached_property
    def whole(self) -> View | None:
        has_any = any(info.shape == "model" for info in self.manifest.metrics.values())
        found = View(self.results, of_model=True) if has_any and not self.of_model else None
        return found if found and found.steps else None

    @property
    def parts(self) -> list[View]:
        return [self, self.whole] if self.whole else [self]

    def having(self, metric: str) -> View:
        return self.whole if self.whole and metric in self.whole.grids else self

    @cached_property
    def labels(self) -> np.ndarray:
        """Each measured image's class, or UNLABELLED."""
        return self.results.arrays["labels"]

    @cached_property
    def main(self) -> int:
        """The position of the layer that headlines speak of."""
        return self.layers.index(MODEL if self.of_model else self.results.main_layer)

    def when(self, row: int) -> str:
        return f"{self.time_label.lower()} {self.times[row]:g}"

    def quantities(self, metric: str, row: int = -1) -> list[Quantity]:
        """Of each layer at one checkpoint."""
        grid = self.grids[metric]
        variances = ((grid.high[row] - grid.low[row]) / (2 * Z)) ** 2
        signatures = self.results.arrays.get(f"{pairing.PREFIX}/{metric}/{self.steps[row]}")
        if signatures is None:
            signatures = np.c_[np.zeros((len(variances), pairing.BUCKETS)), variances]
        return [
            Quantity(float(value), float(signature[-1]), signature[:-1], at=layer)
            for value, signature, layer in zip(
                grid.value[row], signatures.astype(float), self.layers, strict=True
            )
        ]

    def info(self, metric: str) -> MetricInfo:
        return self.manifest.metrics[metric]

    def down_to(self, tier: Tier) -> list[str]:
        """The metrics of this tier and of the more prominent ones."""
        return [
            name for name in self.grids if self.info(name).tier in TIERS[: TIERS.index(tier) + 1]
        ]

    def corrected(self, metric: str) -> str | None:
        """The measured partner that is free of this metric's sample-size bias."""
        return next((name for name in self.grids if self.info(name).corrects == metric), None)

    @cached_property
    def _cells(self) -> pd.DataFrame:
        """A row for every metric that has any, checkpoint and layer, in that order."""
        keys = ["metric", "step", "layer"]
        cells = pd.MultiIndex.from_product([self._measured, self.steps, self.layers])
        return self.rows.set_index(keys).reindex(cells)

    @cached_property
    def _measured(self) -> list[str]:
        """The most prominent first."""
        present = set(self.rows.metric.unique())
        known = [name for name in self.manifest.metrics if name in present]
        return sorted(known, key=lambda name: (*TIERS, None).index(self.info(name).tier))

    def rows_of(self, metric: str) -> pd.DataFrame:
        """A row for every checkpoint and layer, in that order."""
        return self._cells.loc[[metric]]

    @cached_property
    def grids(self) -> dict[str, Grid]:
        """Of each metric that has rows, the most prominent first."""
        fields = self._cells[["value", "low", "high", "chance"]].to_numpy(float).T
        grids = fields.reshape(4, len(self._measured), len(self.steps), len(self.layers))
        return {name: Grid(*grids[:, place]) for place, name in enumerate(self._measured)}

    def is_balanced(self, metric: str) -> bool:
        """Whether it is a mean over classes that differ in size."""
        return bool(self.rows_of(metric).note.str.contains("balanced:").any())

    @cached_property
    def metrics(self) -> list[str]:
        """Those with something to draw."""
        return [name for name, grid in self.grids.items() if np.isfinite(grid.value).any()]

    def label(self, metric: str) -> str:
        info = self.info(metric)
        return info.label + (" with the layer before" if info.shape == "pair" else "")

    def last_layer(self, metric: str) -> int:
        """The deepest layer that has this metric: `final` has no tokens, for one."""
        return int(np.flatnonzero(np.isfinite(self.grids[metric].value).any(axis=0))[-1])

    def usual_layer(self, metric: str) -> int:
        """The main layer, unless the metric is of a kind that it lacks."""
        of_all_layers = self.info(metric).shape in ("layer", "pair")
        return self.main if of_all_layers else self.last_layer(metric)

    @cached_property
    def last_classes(self) -> pd.DataFrame:
        """The per-class rows of the main layer at the last checkpoint."""
        table = self.results.classes
        return table[(table.step == self.steps[-1]) & (table.layer == self.layers[self.main])]

    @cached_property
    def sample_curves(self) -> dict[str, pd.DataFrame]:
        curves = dict(list(self.results.sample_size.dropna().groupby("metric")))
        return {name: curves[name] for name in self.metrics if len(curves.get(name, ())) > 1}

    def has_settled(self, metric: str) -> bool:
        """Whether half the images give nearly the same value."""
        half, whole = self.sample_curves[metric].value.iloc[-2:]
        return bool(abs(whole - half) <= SETTLED_WITHIN * abs(whole))

    def projections(self, layer: str) -> list[np.ndarray | None]:
        """Per checkpoint. A principal axis has no sign, so each takes that of the next."""
        frames = [self.results.matrix("pca_projection", layer, step) for step in self.steps]
        later = None
        for index in reversed(range(len(frames))):
            if (frame := frames[index]) is not None:
                signs = 1 if later is None else np.where((frame * later).sum(axis=0) < 0, -1, 1)
                later = frames[index] = frame * signs
        return frames


def number(value: float, digits: int = 5) -> float | None:
    """For JSON: short, and null where undefined."""
    return float(f"{value:.{digits}g}") if np.isfinite(value) else None
