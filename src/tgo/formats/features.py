"""Features: an array per set, kind and layer, each checkpoint × rows × the rest."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tgo.formats.manifest import HELD_OUT, TRAIN, Manifest, Subject, subject_from_v1

FOLDER = Path("features/features.zarr")
POOLED = "layers"  # the kind that has a row per image; the others are statistics of tokens
MIDSTREAM = "midstream"  # pooled like it, between a block's attention and its MLP
PER_IMAGE = "image_"  # starts the name of a statistic that has a row per image
MODEL = "model"  # the layer of what belongs to the whole model
# The arrays that show the user's images. Results store them under the same names.
PICTURE_ARRAYS = (
    *("thumbnails", "thumbnail_ids", "examples", "example_labels"),
    *("rollout", "rollout_images"),
)


class Key(NamedTuple):
    """Names one array of a set."""

    kind: str
    layer: str


def _from_v1(stored: dict[str, Any]) -> dict[str, Any]:
    has_train = any(path.startswith("train/") for path in stored["shapes"])
    return subject_from_v1(stored) | {
        "sets": [HELD_OUT, TRAIN] if has_train else [HELD_OUT],
        "contents": [checkpoint["sha256"] for checkpoint in stored["checkpoints"]],
    }


class FeaturesManifest(Subject, Manifest):
    kind = "features"
    migrations = (_from_v1,)

    shapes: dict[str, tuple[int, ...]] = {}  # of one checkpoint, by path
    contents: list[str] = []  # a hash of each checkpoint's arrays
    copy_labels: dict[str, dict[str, str]] = {}  # of both sides of `copies`, by labelling and id

    def path(self, set_: str, key: Key) -> str:
        if set_ == self.sets[0]:
            return f"{key.kind}/{key.layer}"
        if (set_, key.kind) == (TRAIN, POOLED):
            return f"train/{key.layer}"
        return f"sets/{set_}/{key.kind}/{key.layer}"

    def column(self, set_: str, name: str) -> str:
        return name if set_ == self.sets[0] else f"{set_}_{name}"

    def labels_column(self, set_: str, labelling: str) -> str:
        number = list(self.labellings).index(labelling) + 1
        return self.column(set_, "labels" if number == 1 else f"labels_{number}")

    def columns(
        self,
        set_: str,
        ids: np.ndarray | None,
        labels: Mapping[str, np.ndarray],
        groups: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """A set's labels, by labelling, its ids and its group names, under their stored names."""
        named = {self.labels_column(set_, name): values for name, values in labels.items()}
        named |= {} if groups is None else {self.column(set_, "groups"): groups}
        return named if ids is None else named | {self.column(set_, "image_ids"): ids}

    def pooled_shape(self, set_: str, layer: str) -> tuple[int, ...]:
        return self.shapes[self.path(set_, Key(POOLED, layer))]


def has_a_row_per_image(kind: str) -> bool:
    return kind in (POOLED, MIDSTREAM) or kind.startswith(PER_IMAGE)


class Features(ABC):
    """What is measured, whether it lies in a Zarr store or in memory."""

    manifest: FeaturesManifest

    @abstractmethod
    def read(self, path: str, index: int) -> Any:
        """One checkpoint of an array."""

    @abstractmethod
    def column(self, name: str) -> np.ndarray | None:
        """An array that is the same at every checkpoint, or None if there is no such array."""

    def dynamics_folder(self) -> Path | None:
        """Where the gradients and curvature of the same run are, if they were measured."""
        return None

    def pooled(self, set_: str, layer: str, index: int) -> Any:
        return self.read(self.manifest.path(set_, Key(POOLED, layer)), index)

    def optional(self, set_: str, key: Key, index: int) -> Any:
        path = self.manifest.path(set_, key)
        return self.read(path, index) if path in self.manifest.shapes else None

    def statistics(self, set_: str, layer: str, index: int) -> dict[str, np.ndarray]:
        """All but the pooled rows, by kind."""
        kinds = {path.partition("/")[0] for path in self.manifest.shapes} - {
            POOLED,
            MIDSTREAM,
            TRAIN,
            "sets",
        }
        paths = {kind: self.manifest.path(set_, Key(kind, layer)) for kind in sorted(kinds)}
        return {k: self.read(p, index) for k, p in paths.items() if p in self.manifest.shapes}

    def labels(self, set_: str, labelling: str) -> np.ndarray:
        """Positions in the labelling's classes, or UNLABELLED."""
        return np.asarray(self.column(self.manifest.labels_column(set_, labelling)))

    def read_groups(self, set_: str) -> np.ndarray | None:
        """Return each row's group name, "" for none. A name means the same group in every set."""
        return self.column(self.manifest.column(set_, "groups"))

    def ids(self, set_: str) -> np.ndarray:
        """Row numbers, where the images have no names."""
        stored = self.column(self.manifest.column(set_, "image_ids"))
        count = self.manifest.pooled_shape(set_, self.manifest.layers[0])[0]
        return np.arange(count) if stored is None else stored


@dataclass(frozen=True)
class HeldFeatures(Features):
    """One checkpoint's arrays or tensors, as a user passed them."""

    manifest: FeaturesManifest
    arrays: Mapping[str, Any]
    columns: Mapping[str, np.ndarray]

    def read(self, path: str, index: int) -> Any:
        return self.arrays[path]

    def column(self, name: str) -> np.ndarray | None:
        return self.columns.get(name)
