"""Removes from a feature store the arrays that show the user's images."""

import shutil
from pathlib import Path

from tgo.formats.features import PICTURE_ARRAYS
from tgo.formats.store import Store, StoreWriter


def list_picture_arrays(store_directory: Path) -> list[str]:
    """List the paths in the Zarr group that hold thumbnails or attention maps, for every set."""
    prefixes = ["", *(f"sets/{name}/" for name in Store(store_directory).manifest.sets)]
    paths = (prefix + name for prefix in prefixes for name in PICTURE_ARRAYS)
    return [path for path in paths if (store_directory / path).exists()]


def remove_picture_arrays(store_directory: Path) -> None:
    manifest, paths = Store(store_directory).manifest, list_picture_arrays(store_directory)
    if not paths:
        return
    prefixes = tuple(f"{path}/" for path in paths)
    shapes = {
        path: shape for path, shape in manifest.shapes.items() if not path.startswith(prefixes)
    }
    StoreWriter(store_directory).seal(manifest.replace(shapes=shapes))
    for path in paths:
        shutil.rmtree(store_directory / path)
