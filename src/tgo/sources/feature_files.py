"""Reads features that users saved: .npz, .npy, .pt or safetensors. Nothing is unpickled."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from natsort import natsorted

from tgo.errors import TgoError, listing
from tgo.formats.manifest import LeftOut, by_own_names
from tgo.geometry.arrays import as_text
from tgo.sources import groups
from tgo.sources.label_files import read_labels, read_other_columns, rows_of

SUFFIXES = (".npz", ".npy", ".safetensors", ".pt", ".pth")
LABEL_KEYS = ("labels", "label", "targets", "target", "y")
ID_KEYS = ("ids", "id", "image_ids", "paths", "path", "files", "filenames", "names")
WIDEST_SIDE_DATA = 4  # an index, a size or a box
SIDE_DATA = re.compile(r"b?box(es)?|coord(inate)?s?|ind(ex|ices)|meta(data)?", re.IGNORECASE)
EMBEDDING = re.compile("embed|stem|input")


class Pickled:
    """Stands for an array of Python objects, which is never loaded."""


class FeatureFile(NamedTuple):
    layers: dict[str, Any]
    ordered: bool  # whether the layers are known to run from shallow to deep
    labels: dict[str, Any]  # by labelling; empty if there are none
    ids: Any
    left_out: list[LeftOut]
    group_column: str | None = None
    group_names: list[str] | None = None

    def account(self) -> str:
        shapes = (
            f"{name} ({' × '.join(map(str, rows.shape))})" for name, rows in self.layers.items()
        )
        order = "shallowest first" if self.ordered else "in no known order; --layer gives one"
        lines = [f"Layers, {order}: {listing(shapes)}", f"Labels: {listing(self.labels) or 'none'}"]
        if self.group_column and self.group_names:
            lines.append(groups.describe_groups(self.group_column, self.group_names))
        return "\n".join(lines + [item.sentence for item in self.left_out])


def read_features(
    path: Path,
    labels_file: Path | None,
    layers: Sequence[str] = (),
    label_keys: Sequence[str] = (),
    group_column: str = groups.AUTO,
) -> FeatureFile:
    """`layers` names arrays. `label_keys` and `group_column` name arrays or a table's columns."""
    arrays = _read_arrays(path)
    keys = [] if labels_file else list(label_keys)
    if missing := [name for name in (*layers, *keys) if name not in arrays]:
        raise TgoError(f"{path} has no array {listing(missing)}. It has {listing(arrays)}.")
    labels = {key: arrays.pop(key) for key in keys or _named(arrays, LABEL_KEYS)}
    chosen = {name: arrays[name] for name in layers} or _layers(arrays)
    if not chosen:
        raise TgoError(f"{path} has no array of images × features.")
    count = len(next(iter(chosen.values())))
    table: dict[str, list[str]] = {}
    if labels_file and labels_file.suffix.lower() == ".npy":
        labels = {labels_file.name: _read_arrays(labels_file)["final"]}
    elif labels_file:
        labels = {
            n or labels_file.name: read_labels(labels_file, count, n) for n in label_keys or [""]
        }
        table = read_other_columns(labels_file, label_keys)
    if any(isinstance(values, Pickled) for values in (*labels.values(), *chosen.values())):
        raise _pickled(path)

    readable = {n: a for n, a in arrays.items() if _is_column(a, count)}
    ids = [arrays.pop(key) for key in _named(readable, ID_KEYS)]
    if labels_file and ids and (rows := rows_of(labels_file, ids[0])) is not None:
        labels = {name: [values[row] for row in rows] for name, values in labels.items()}
        table = {name: [cells[row] for row in rows] for name, cells in table.items()}
    other_arrays = {name: values for name, values in arrays.items() if name not in chosen}
    group_key, group_names = _read_groups(path, other_arrays, table, group_column, count)
    ordered = bool(layers) or path.suffix.lower() != ".safetensors"
    if not ordered and (names := _in_order(list(chosen))):
        chosen, ordered = {name: chosen[name] for name in names}, True
    pickled = [name for name, values in arrays.items() if isinstance(values, Pickled)]
    reasons = {
        "arrays of pickled objects, which tgo never loads": pickled,
        "arrays that were not taken for layers": [
            n for n in arrays if n not in (*chosen, *pickled, group_key)
        ],
    }
    left_out = [LeftOut.of(reason, names) for reason, names in reasons.items() if names]
    return FeatureFile(
        chosen, ordered, labels, ids[0] if ids else None, left_out, group_key, group_names
    )


def _read_groups(
    path: Path,
    arrays: Mapping[str, Any],
    table: Mapping[str, list[str]],
    requested: str,
    sample_count: int,
) -> tuple[str | None, list[str] | None]:
    """Return the name and the values of the group column, from `arrays` or the labels' `table`."""
    columns: dict[str, Any] = {
        name: values
        for name, values in arrays.items()
        if isinstance(values, Pickled)
        or _is_column(values, sample_count)
        or tuple(getattr(values, "shape", ())) == (sample_count, 1)
    } | dict(table)
    if (name := groups.find_group_column(list(columns), requested, path, arrays.keys())) is None:
        return None, None
    if isinstance(values := columns[name], Pickled):
        raise TgoError(
            f"{_pickled(path)} If {name} holds no groups, add --group-column {groups.NO_GROUPS}."
        )
    cells = as_text(values.reshape(-1) if hasattr(values, "shape") else values)
    return name, groups.parse_group_names(cells, path)


def _layers(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Beside real features, an array of whole numbers or of very few columns is side data."""
    tables = {name: a for name, a in arrays.items() if getattr(a, "ndim", 0) > 1}
    declared = [name for name, place in by_own_names(list(tables)).items() if place.role]
    likeliest = tables
    for fits in (
        lambda name, a: a.ndim == 2,
        lambda name, a: not SIDE_DATA.fullmatch(name) and not _is_one_hot(a),
        lambda name, a: a.shape[1] > WIDEST_SIDE_DATA,
        lambda name, a: "float" in str(a.dtype),
        lambda name, a: a.shape[1] > 1,
    ):
        likeliest = {name: a for name, a in likeliest.items() if fits(name, a)} or likeliest
    return {name: a for name, a in tables.items() if name in (*likeliest, *declared)}


def _is_one_hot(values: Any) -> bool:
    first = values[:100]
    return bool(((first == 1).sum(1) == 1).all() and ((first == 0) | (first == 1)).all())


def _is_column(values: Any, count: int) -> bool:
    if isinstance(values, list | tuple):
        return len(values) == count and all(isinstance(v, str | bytes | int) for v in values)
    return tuple(getattr(values, "shape", ())) == (count,)


def _in_order(names: list[str]) -> list[str] | None:
    """safetensors keeps no order. Names give one only as embedding, one numbered series, final."""
    last = [name for name in names if name == "final"]
    first = [n for n in names if EMBEDDING.search(n) and not re.search(r"\d", n) and n not in last]
    series = natsorted(name for name in names if name not in (*first, *last))
    patterns = {re.sub(r"\d+", "#", name) for name in series}
    is_series = len(patterns) <= 1 and (all("#" in p for p in patterns) or not first)
    return first + series + last if len(first) <= 1 and is_series else None


def _named(arrays: Mapping[str, Any], usual: tuple[str, ...]) -> list[str]:
    return [name for known in usual for name in arrays if name.casefold() == known][:1]


def _read_arrays(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise TgoError(f"{path} should be a file ending in {listing(SUFFIXES)}, or tgo's Zarr.")
    if suffix not in (".npy", ".npz"):
        from tgo.adapters.torch_files import read_tensors

        return _by_name(read_tensors(path), path)
    try:
        if suffix == ".npy":
            return {"final": np.lib.format.open_memmap(path, "r")}
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            return {name: _unless_pickled(stored, name) for name in stored}
    except Exception as error:  # each parser has its own kinds
        if "Python objects" in str(error):
            raise _pickled(path) from None
        raise TgoError(f"{path} cannot be read: {error}") from None


def _unless_pickled(stored: Any, name: str) -> Any:
    try:
        return np.asarray(stored[name])
    except ValueError as error:
        if "Object arrays" not in str(error):
            raise
        return Pickled()


def _by_name(content: Any, path: Path) -> dict[str, Any]:
    """A dict, which may hold a dict of layers, or (features, labels), or one tensor."""
    if isinstance(content, tuple | list) and len(content) == 2:
        content = {"final": content[0], "labels": content[1]}
    if hasattr(content, "shape"):
        content = {"final": content}
    if not isinstance(content, Mapping):
        raise TgoError(f"{path} should hold a tensor, (features, labels) or a dict of tensors.")
    arrays: dict[str, Any] = {}
    for key, value in content.items():
        inner = value.items() if isinstance(value, Mapping) else [(key, value)]
        for name, item in inner:
            plain = hasattr(item, "shape") or isinstance(item, list | tuple | str | int | float)
            arrays[f"{key}.{name}" if str(name) in arrays else str(name)] = (
                item if plain else Pickled()
            )
    return arrays


def _pickled(path: Path) -> TgoError:
    return TgoError(
        f"{path} holds pickled Python objects, which tgo never loads. Save names as text: "
        "np.array(labels, dtype=str) in NumPy's files, or a list in torch's."
    )
