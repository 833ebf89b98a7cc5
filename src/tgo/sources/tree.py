"""The folders and files of a source, less those that belong to a system or to tgo."""

import os
from collections.abc import Iterator
from pathlib import Path

from tgo.formats.ledger import list_output_files

# Formats that Pillow may lack are listed too: an error is better than images left out unseen.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".avif", ".heic", ".heif", ".jp2", ".jxl", ".ppm", ".pgm", ".pbm"),
)
SYSTEM_FILES = ("__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini")
FEATURE_DIRECTORIES = ("features.zarr", "features.dynamics")


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def subfolders(folder: Path) -> list[Path]:
    return sorted(folder / item.name for item in _visible(folder) if item.is_dir())


def loose_files(folder: Path) -> list[Path]:
    """Those directly in the folder."""
    return sorted(folder / item.name for item in _visible(folder) if not item.is_dir())


def files_below(folder: str | Path, above: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # a link back to a parent
        return
    for item in _visible(folder):
        if item.is_dir():
            yield from files_below(item.path, above | {real})
        else:
            yield item.path


def has_images(folder: Path) -> bool:
    return any(map(is_image, files_below(folder)))


def has_output(directory: Path) -> bool:
    """Whether tgo has written into `directory`."""
    return bool(_list_output_names(directory))


def _visible(folder: str | Path) -> list[os.DirEntry[str]]:
    """tgo's output is skipped file by file, because it may share a directory with the images."""
    skipped_names = _list_output_names(Path(folder))
    with os.scandir(folder) as items:
        return [
            item
            for item in items
            if not item.name.startswith((".", "~$"))
            and item.name.lower() not in SYSTEM_FILES
            and item.name not in skipped_names
            and not (item.is_dir() and _has_only_output(Path(item.path)))
        ]


def _list_output_names(directory: Path) -> set[str]:
    """List the names directly in `directory` that tgo wrote."""
    names = list_output_files(directory)
    if directory.name == "figures":
        paths = list_output_files(directory.parent)
        names |= {path.removeprefix("figures/") for path in paths if path.startswith("figures/")}
    return names | {name for name in FEATURE_DIRECTORIES if (directory / name).exists()}


def _has_only_output(directory: Path) -> bool:
    is_experiment_repository = (directory / "src/tgo").exists()
    if is_experiment_repository or not has_output(directory):
        return is_experiment_repository
    # A figure that the user renamed or added there is no image of the dataset.
    return all(item.name == "figures" for item in _visible(directory))
