"""Results: tables of values, classes and images, matrices, and a manifest."""

import io
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from tgo.console import say
from tgo.errors import TgoError, listing
from tgo.formats.archive import Archive, write_archive
from tgo.formats.manifest import Manifest, Subject, subject_from_v1
from tgo.formats.metric_info import MetricInfo, info_from_v1
from tgo.formats.storage import digest, reading, writing
from tgo.formats.tables import read_table, recover_table, write_table

FOLDER = Path("metrics")
MANIFEST, ARRAYS = "run.json", "arrays.npz"
TABLES = {
    "geometry": ["epoch", "step", "layer", "metric", "value", "low", "high", "chance", "n", "note"],
    "classes": ["epoch", "step", "layer", "metric", "class", "value", "low", "high", "n", "note"],
    "sample_size": ["layer", "metric", "per_class", "value"],
    "images": [
        *("id", "label", "predicted", "margin", "label_doubt", "suspect", "outlier"),
        *("learned_layer", "learned_epoch", "forgotten", "copy_of", "note"),
    ],
    "confusions": ["label", "predicted", "count", "share"],
}
FILES = (*(f"{name}.csv" for name in TABLES), ARRAYS)
OPTIONAL_TEXT = ("label", "predicted", "learned_layer", "copy_of")
TEXT = ("set", "labelling", "layer", "metric", "class", "note", "id", *OPTIONAL_TEXT)
KINDS: dict[str, type] = dict.fromkeys(TEXT, str) | {
    "step": int,
    "n": int,
    "count": int,
    "suspect": bool,
}
PER_GALLERY = 60
NOTES = "notes.npz"
# Names in the arrays' file. The first holds each measured image's group index. The second holds
# the fields of `GroupLeakage`, is empty if no leakage was found, and is absent if none was sought.
GROUPS, GROUP_LEAKAGE = "groups", "group_leakage"
# The set in which that search ran, if it is another one: the one that the probe is fitted on.
GROUP_LEAKAGE_SET = "group_leakage_set"
GROUP_LEAKAGE_LAYER = "group_leakage_layer"  # the searched layer, if it is not the main one
# Present if there are label conflicts: their rows in the table of images, and two counts: the
# images in them, those of other sets included, and how many of their labels must be wrong.
CONFLICT_ROWS, CONFLICT_COUNTS = "conflict_rows", "conflict_counts"
PROBE = "probe_accuracy"
RANKED_BY = (
    PROBE,
    "rankme",
)  # the first that was measured, or else any with a direction


def _from_v1(stored: dict[str, Any]) -> dict[str, Any]:
    metrics = {name: info_from_v1(name, info) for name, info in stored["metrics"].items()}
    return subject_from_v1(stored) | {"metrics": metrics}


class ResultsManifest(Subject, Manifest):
    kind = "results"
    migrations = (_from_v1,)

    metrics: dict[str, MetricInfo]
    versions: dict[str, str] = {}
    sha256: dict[str, str] = {}

    def keys(self, set_: str, labelling: str) -> dict[str, str]:
        """The columns that tell this run's rows apart: those of which it has several."""
        options = {"set": (set_, self.sets), "labelling": (labelling, self.labellings)}
        return {column: name for column, (name, known) in options.items() if len(known) > 1}

    def prefix(self, set_: str, labelling: str) -> str:
        """Of the names in the arrays' file. The first set and labelling have none."""
        numbers = self.sets.index(set_), list(self.labellings).index(labelling)
        return "set {}, labelling {}:".format(*numbers) if any(numbers) else ""

    def columns(self, table: str) -> list[str]:
        return [*self.keys("", ""), *TABLES[table]]


@dataclass(frozen=True)
class Part:
    """Some rows of each table, and the arrays that go with them."""

    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    notes: Mapping[str, np.ndarray] = field(default_factory=dict)  # for the second pass only

    @classmethod
    def join(cls, parts: Sequence[Part]) -> Self:
        rows = {name: [p.tables[name] for p in parts if name in p.tables] for name in TABLES}
        return cls(
            {name: pd.concat(tables, ignore_index=True) for name, tables in rows.items() if tables},
            {name: values for part in parts for name, values in part.arrays.items()},
            {name: values for part in parts for name, values in part.notes.items()},
        )

    def write(self, folder: Path) -> None:
        """The arrays come last, so their file marks the part as whole."""
        for name, table in self.tables.items():
            write_table(folder / f"{name}.csv", table)
        if self.notes:
            write_archive(folder / NOTES, self.notes.items())
        write_archive(folder / ARRAYS, self.arrays.items())


@dataclass(frozen=True)
class Results:
    """`classes` holds the last checkpoint only if `read` was asked for no more."""

    manifest: ResultsManifest
    geometry: pd.DataFrame
    classes: pd.DataFrame
    sample_size: pd.DataFrame
    images: pd.DataFrame
    confusions: pd.DataFrame
    arrays: Mapping[str, np.ndarray]  # matrices as METRIC/STEP/LAYER, and `labels`

    @classmethod
    def of(cls, manifest: ResultsManifest, part: Part) -> Self:
        empty = {name: pd.DataFrame(columns=manifest.columns(name)) for name in TABLES}
        return cls(manifest, arrays=part.arrays, **(empty | dict(part.tables)))

    @classmethod
    def read(cls, folder: Path, all_classes: bool = True) -> Self:
        if not folder.is_dir() or not any((folder / name).exists() for name in (MANIFEST, *FILES)):
            raise TgoError(f"{folder} holds no tgo results: it has no {MANIFEST}.")
        manifest = ResultsManifest.read(folder / MANIFEST)
        recovered = {name: _verify_file(folder / name, manifest) for name in manifest.sha256}
        only = {} if all_classes else {"classes": manifest.checkpoints[-1].step}
        stored = [name for name in TABLES if f"{name}.csv" in manifest.sha256]
        tables = {
            name: read_rows(folder, name, only.get(name), recovered[f"{name}.csv"])
            for name in stored
        }
        return cls.of(manifest, Part(tables, Archive(folder / ARRAYS)))

    def write(self, folder: Path) -> None:
        Part({name: getattr(self, name) for name in TABLES}, self.arrays).write(folder)
        write_manifest(folder, self.manifest)

    def select(self, set_: str | None = None, labelling: str | None = None) -> Results:
        """As if the run had only this set and this labelling. By default, the first of each."""
        manifest = self.manifest
        set_ = _known("set", set_, manifest.sets)
        labelling = _known("labelling", labelling, list(manifest.labellings))
        if not (keys := manifest.keys(set_, labelling)):
            return self
        tables = {}
        for name in TABLES:
            table = getattr(self, name)
            chosen = (table[list(keys)] == pd.Series(keys)).all(axis=1)
            tables[name] = table[chosen].drop(columns=list(keys)).reset_index(drop=True)
        arrays = _Prefixed(self.arrays, manifest.prefix(set_, labelling))
        classes = manifest.labellings[labelling]
        if "classes" in arrays:  # another set may lack some
            classes = arrays["classes"][: arrays["labels"].max() + 1].tolist()
        narrowed = manifest.replace(sets=[set_], labellings={labelling: classes})
        return Results.of(narrowed, Part(tables, arrays))

    def matrix(self, metric: str, layer: str | None = None, step: int | None = None) -> Any:
        """By default of the main layer and the last checkpoint. None if there is none."""
        step = self.manifest.checkpoints[-1].step if step is None else step
        if (info := self.manifest.metrics.get(metric)) and info.matrix == "layers":
            layer = self.manifest.layers[-1]
        return self.arrays.get(f"{metric}/{step}/{layer or self.main_layer}")

    @cached_property
    def ranked_by(self) -> str | None:
        """The metric that says which layer is best."""
        defined = set(self.geometry.dropna(subset="value").metric)
        directed = [name for name, info in self.manifest.metrics.items() if info.better]
        return next((name for name in (*RANKED_BY, *directed) if name in defined), None)

    @cached_property
    def main_layer(self) -> str:
        """The last or, where the layers have no known order, the best."""
        if self.manifest.ordered or (metric := self.ranked_by) is None:
            return self.manifest.layers[-1]
        rows = self.select().geometry.query("metric == @metric and step == step.max()")
        sign = 1 if self.manifest.metrics[metric].better == "higher" else -1
        return str(rows.layer[(sign * rows.value).idxmax()])


def find(folder: Path) -> Path:
    """An experiment repo keeps its results one level down."""
    return folder / FOLDER if (folder / FOLDER / MANIFEST).exists() else folder


def _verify_file(path: Path, manifest: ResultsManifest) -> bytes | None:
    """Return None if `path` is unchanged, and the original content if it is an edited table."""
    checksum = manifest.sha256[path.name]
    with reading(path):
        if digest(path) == checksum:
            return None
        is_table = path.stem in TABLES
        content = recover_table(path, manifest.columns(path.stem), checksum) if is_table else None
        if content is None:
            raise ValueError("it was edited or corrupted after tgo wrote it")
    say(f"{path} has changed since tgo wrote it. tgo reads the original values and keeps the file.")
    return content


def read_rows(
    folder: Path, table: str, step: int | None = None, content: bytes | None = None
) -> pd.DataFrame:
    """Read a table, from `content` if given and else from its file. `step` selects a checkpoint."""
    kinds = dict.fromkeys(TABLES[table], float) | KINDS
    keep = None if step is None else lambda rows: rows.step == step
    rows = read_table(io.BytesIO(content) if content else folder / f"{table}.csv", kinds, keep)
    return rows.assign(**{c: rows[c].mask(rows[c] == "") for c in OPTIONAL_TEXT if c in rows})


def join_folders(folder: Path, parts: Sequence[Path], manifest: ResultsManifest) -> None:
    """Streams written parts into one set of files."""
    for name in TABLES:
        with writing(folder / f"{name}.csv") as partial, partial.open("wb") as joined:
            joined.write(",".join(manifest.columns(name)).encode() + b"\n")
            for file in (part / f"{name}.csv" for part in parts):
                if file.exists():
                    with file.open("rb") as rows:
                        rows.readline()
                        shutil.copyfileobj(rows, joined)
    arrays = (item for part in parts for item in Archive(part / ARRAYS).items())
    write_archive(folder / ARRAYS, arrays)
    write_manifest(folder, manifest)


def write_manifest(folder: Path, manifest: ResultsManifest) -> None:
    manifest.replace(sha256={name: digest(folder / name) for name in FILES}).write(
        folder / MANIFEST
    )


def _known(what: str, name: str | None, names: list[str]) -> str:
    if name is not None and name not in names:
        raise TgoError(f"There is no {what} {name!r}. Choose from {listing(names)}.")
    return names[0] if name is None else name


@dataclass(frozen=True)
class _Prefixed(Mapping[str, np.ndarray]):
    arrays: Mapping[str, np.ndarray]
    prefix: str

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[self.prefix + name]

    def __iter__(self) -> Iterator[str]:
        return (n.removeprefix(self.prefix) for n in self.arrays if n.startswith(self.prefix))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def in_showing_order(images: pd.DataFrame) -> pd.Index:
    """The rows of `images` by how much a report needs them, for when it cannot hold them all.

    First what its galleries show, then each class's worst mistakes in turn with random images.
    """
    lots = pd.Series(np.random.default_rng(0).permutation(len(images)), images.index, float)
    by_class = images.margin.astype(float).groupby(images.label.fillna(""))
    turns = np.fmin(lots, by_class.rank(method="first") * by_class.ngroups * 2)
    for score in ("label_doubt", "outlier"):
        turns[images[score].astype(float).dropna().nlargest(PER_GALLERY).index] = -1
    turns[images.dropna(subset="copy_of").index[:PER_GALLERY]] = -1
    return turns.sort_values(kind="stable").index
