"""Removes absolute paths, and optionally pictures, from results before they are published."""

from pathlib import Path

import numpy as np

from tgo.formats import results
from tgo.formats.archive import Archive, write_archive
from tgo.formats.features import PICTURE_ARRAYS
from tgo.formats.paths import shorten_paths
from tgo.formats.tables import write_table

PAIR_SEPARATOR = " = "  # between the ids of a copy and its original in `left_out`


def redact_results(directory: Path, pictures: bool) -> None:
    """Rewrite the results in `directory` with relative image ids, and without disabled pictures."""
    manifest = results.ResultsManifest.read(directory / results.MANIFEST)
    images, arrays = results.read_rows(directory, "images"), Archive(directory / results.ARRAYS)
    excluded_names = [
        id_
        for item in manifest.left_out
        for name in item.names
        for id_ in name.split(PAIR_SEPARATOR)
    ]
    short_by_path = shorten_paths([*images.id, *images.copy_of.dropna(), *excluded_names])
    # The arrays of further sets have a prefix that ends in a colon.
    array_names = [
        name for name in arrays if pictures or name.rpartition(":")[2] not in PICTURE_ARRAYS
    ]
    if len(array_names) == len(arrays) and not short_by_path:
        return

    def shorten_id(id_: str) -> str:
        return short_by_path.get(id_, id_)

    def shorten_excluded_name(name: str) -> str:
        return PAIR_SEPARATOR.join(map(shorten_id, name.split(PAIR_SEPARATOR)))

    def read_array(name: str) -> np.ndarray:
        if name == "thumbnail_ids":
            return np.array([shorten_id(id_) for id_ in arrays[name].tolist()])
        return arrays[name]

    columns = {name: images[name].map(shorten_id, na_action="ignore") for name in ("id", "copy_of")}
    write_table(directory / "images.csv", images.assign(**columns))
    write_archive(directory / results.ARRAYS, ((name, read_array(name)) for name in array_names))
    left_out = [
        item.replace(names=list(map(shorten_excluded_name, item.names)))
        for item in manifest.left_out
    ]
    results.write_manifest(directory, manifest.replace(left_out=left_out))
