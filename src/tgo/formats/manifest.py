"""The typed records that manifests are made of, and how one is read at any version."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, JsonValue, computed_field

from tgo.formats.paths import redact_paths
from tgo.formats.storage import check_stamp, reading, stamp, write_json


def _redact_values(value: Any) -> Any:
    """Lists are skipped: they hold class names, which may look like paths."""
    if isinstance(value, dict):
        return {key: _redact_values(item) for key, item in value.items()}
    return redact_paths(value) if isinstance(value, str) else value


Role = Literal["embedding", "block", "stage", "final"]
Params = Annotated[dict[str, dict[str, JsonValue]], AfterValidator(_redact_values)]  # by section
Migration = Callable[[dict[str, Any]], dict[str, Any]]

HELD_OUT, TRAIN = "held_out", "train"  # the sets of images that the pipeline makes
CLASS = "class"  # the labelling, where there is only one
UNLABELLED = -1
FINAL_DEPTH = 1.1  # just past the last block, which is at 1
MOST_NAMED = 200
OWN_NAMES: dict[str, Role] = {
    "patch_embed": "embedding",
    r"block_\d+": "block",
    r"stage_\d+": "stage",
    "final": "final",
}


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class Manifest(Record):
    """`migrations[n]` turns version n + 1 into the next, so their count gives the version."""

    kind: ClassVar[str]
    migrations: ClassVar[Sequence[Migration]] = ()

    @classmethod
    def stamp(cls) -> dict[str, Any]:
        return stamp(cls.kind, len(cls.migrations) + 1)

    @classmethod
    def parse(cls, stored: dict[str, Any], path: Path) -> Self:
        check_stamp(stored, cls.stamp(), path)
        for migrate in cls.migrations[stored["version"] - 1 :]:
            stored = migrate(stored)
        return cls.model_validate(stored)

    @classmethod
    def read(cls, path: Path) -> Self:
        with reading(path):
            return cls.parse(json.loads(path.read_bytes()), path)

    def stamped(self) -> dict[str, Any]:
        return self.stamp() | self.model_dump(mode="json")

    def write(self, path: Path) -> None:
        write_json(path, self.stamped())


class Place(Record):
    """Where a layer is in its model. Either part is None where it is not known."""

    role: Role | None
    depth: float | None  # 0 at the first layer and 1 at the last block or stage


class Time(Record):
    """`step` is unique in a run. It is the training step where that is known."""

    epoch: float | None
    step: int


class Timeline(NamedTuple):
    times: Sequence[Time]
    label: str = "Epoch"  # or Step, or Checkpoint where nothing says what is counted


ONCE = Time(epoch=0.0, step=0)


class LeftOut(Record):
    """Something of the user's data that was not measured."""

    what: str  # in the plural, as in "images without a label"
    count: int
    names: list[str]  # the first ones

    @classmethod
    def of(cls, what: str, names: Sequence[str]) -> Self:
        return cls(what=what, count=len(names), names=list(names[:MOST_NAMED]))

    @property
    def sentence(self) -> str:
        shown = self.names[: 50 if self.what.startswith("class") else 5]
        rest = [f"and {self.count - len(shown):,} more"] if self.count > len(shown) else []
        return f"Left out, {self.what} ({self.count:,}): {', '.join(shown + rest)}"


class EpochLog(Record):
    epoch: int
    loss: float
    held_out_accuracy: float


class Sampling(Record):
    """How many of a split's images were drawn for measurement."""

    available_count: int
    drawn_count: int
    limit: int


class Hashes(Record):
    """What a run was made from, by content. None where that is not known."""

    weights: str | None = None  # of the last checkpoint
    source: str | None = None  # of all images, labels, splits and groups, before any seeded draw
    images: dict[str, str] = {}  # of the measured images' files, by set
    code: str | None = None


class Subject(Record):
    """What was observed. Features carry it, and pass it on to results."""

    places: dict[str, Place]  # by layer, shallowest first
    labellings: dict[str, list[str]]  # each one's classes
    sets: list[str] = [HELD_OUT]
    checkpoints: list[Time] = [ONCE]
    time_label: str = "Epoch"
    log: list[EpochLog] = []
    data_hash: str | None = None
    hashes: Hashes = Hashes()
    sampling: dict[str, Sampling] = {}  # by set, and for training images that are in no set
    params: Params = {}
    left_out: list[LeftOut] = []
    # Each copy's id with that of its original. None if no one has looked for copies yet.
    copies: dict[str, str] | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def layers(self) -> list[str]:
        return list(self.places)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def classes(self) -> list[str]:
        """Of the first labelling."""
        return next(iter(self.labellings.values()))

    @property
    def ordered(self) -> bool:
        """Whether the layers are known to run from shallow to deep."""
        return all(place.depth is not None for place in self.places.values())

    def subject(self) -> dict[str, Any]:
        """These fields alone, for another manifest to start from."""
        return {name: getattr(self, name) for name in Subject.model_fields}


def in_order(roles: Mapping[str, Role | None]) -> dict[str, Place]:
    """Spaces layers evenly over the depth, which lines up models of different depths."""
    inner = [name for name, role in roles.items() if role != "final"]
    depths = dict(zip(inner, np.linspace(1, 0, len(inner))[::-1].tolist(), strict=True))
    return {
        name: Place(role=role, depth=depths.get(name, FINAL_DEPTH)) for name, role in roles.items()
    }


def in_no_order(layers: Sequence[str]) -> dict[str, Place]:
    return dict.fromkeys(layers, Place(role=None, depth=None))


def by_own_names(layers: Sequence[str]) -> dict[str, Place]:
    """For features that come without their model: the names that tgo gives declare a role."""
    return in_order(
        {
            name: next((r for pattern, r in OWN_NAMES.items() if re.fullmatch(pattern, name)), None)
            for name in layers
        }
    )


def subject_from_v1(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had one labelling and one measured set, and knew layers only by name."""
    places = by_own_names(stored["layers"])
    return stored | {"places": places, "labellings": {CLASS: stored["classes"]}}
