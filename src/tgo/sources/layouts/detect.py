"""Works out which layout a source has. Where two fit and disagree, it names both."""

from itertools import islice
from pathlib import Path

from tgo.errors import TgoError, listing
from tgo.sources import tree
from tgo.sources.found import Entry, Reading, split_in
from tgo.sources.groups import NO_GROUPS
from tgo.sources.layouts import columns, folders
from tgo.sources.layouts.parquet import read_parquet
from tgo.sources.layouts.table import add_groups, read_table

# Names that declare a table to be the labels, whatever the folders beside it are called.
DECLARED = ("tgo.csv", "metadata.csv", "metadata.jsonl", columns.ROBOFLOW, columns.TINY_IMAGENET)
MOST_STRAY = 10  # images, such as a banner, that do not make a source one of image files


def read_file(file: Path, reading: Reading) -> list[Entry]:
    if file.suffix.lower() == ".parquet":
        return read_parquet([file], reading)
    if (entries := read_table(file, None, reading)) is None:
        raise TgoError(
            f"{file} has no header with the columns `path` and `label` (and, if wanted, `split`), "
            "separated by commas, semicolons or tabs; or none of its images is in its folder."
        )
    return entries


def read_folder(root: Path, reading: Reading) -> list[Entry]:
    few = list(islice(filter(tree.is_image, tree.files_below(root)), MOST_STRAY + 1))
    if len(few) <= MOST_STRAY and (
        files := sorted(Path(f) for f in tree.files_below(root) if f.lower().endswith(".parquet"))
    ):
        reading.leave_out("images beside the Parquet files", map(reading.id_of, few))
        return read_parquet(files, reading)
    if not few:
        found = listing((reading.id_of(file) for file in tree.files_below(root)), 5)
        raise TgoError(
            f"{root} has no images of a type that tgo reads. It has: {found or 'nothing'}."
        )
    if listed := _from_tables(root, None, reading):
        return listed
    if splits := folders.split_folders(root):
        others = [f for f in tree.subfolders(root) if f not in splits.values()]
        reading.leave_out("folders beside the splits", map(reading.id_of, others))
        in_turn = sorted(splits, key=lambda name: name == "test")
        entries = [e for name in in_turn for e in _read_split(splits[name], name, reading)]
        return _add_groups(entries, root, reading)
    inner = [folder for folder in tree.subfolders(root) if tree.has_images(folder)]
    if len(inner) == 1 and not any(tree.is_image(file.name) for file in tree.loose_files(root)):
        barren = (reading.id_of(f) for f in tree.subfolders(root) if f not in inner)
        reading.leave_out("folders without an image that tgo reads", barren)
        return read_folder(inner[0], reading)  # the extra level that unpacking an archive adds
    return _add_groups(folders.read_classes(root, None, reading), root, reading)


def _read_split(folder: Path, split: str, reading: Reading) -> list[Entry]:
    folder = folders.inner_folder(folder)
    if entries := _from_tables(folder, split, reading):
        return entries
    return _add_groups(folders.read_classes(folder, split, reading), folder, reading)


def _add_groups(entries: list[Entry], directory: Path, reading: Reading) -> list[Entry]:
    """Read groups from the tables in `directory`, which did not supply the labels."""
    for file in _list_tables(directory) if reading.group_column != NO_GROUPS else ():
        entries = add_groups(entries, file, reading)
    return entries


def _list_tables(directory: Path) -> list[Path]:
    return [
        file
        for file in tree.loose_files(directory)
        if file.name.lower().endswith(columns.SUFFIXES) and "submission" not in file.name.lower()
    ]


def _from_tables(folder: Path, split: str | None, reading: Reading) -> list[Entry]:
    files = _list_tables(folder)
    files.sort(key=lambda file: split_in(file.stem) == "test")
    declared = [file for name in DECLARED for file in files if file.name.lower() == name][:1]
    if reading.layout == "folders":
        return []
    if empty := [f for f in files if (f in declared or split_in(f.stem)) and not f.stat().st_size]:
        raise TgoError(f"{empty[0]} is empty. Write the labels into it, or remove it.")
    tables = {f: entries for f in declared or files if (entries := read_table(f, split, reading))}
    splits = [split_in(file.stem) for file in tables]
    if len(tables) > 1 and (None in splits or len(set(splits)) < len(splits)):
        raise TgoError(
            f"{folder} has several tables of labels: {listing(file.name for file in tables)}. "
            "Give the one to use as the source."
        )
    entries = [entry for own in tables.values() for entry in own]
    unread = (reading.id_of(file) for file in declared or files if file not in tables)
    reading.leave_out("tables in which no images with labels were found", unread)
    if not entries:
        return []
    if _folders_disagree(folder, entries) and not (reading.label_columns or _is_sure(declared)):
        raise TgoError(
            f"{folder} can be read in two ways, which give other labels: by its folders, or by "
            f"{listing(file.name for file in tables)}. For the table, give that file as the "
            "source. For the folders, add --layout folders or set data.layout."
        )
    listed = {entry.id for entry in entries}
    present = (reading.id_of(file) for file in tree.files_below(folder) if tree.is_image(file))
    reading.leave_out("images that no table lists", sorted(set(present) - listed))
    return entries


def _is_sure(declared: list[Path]) -> bool:
    """A declared table may also describe the images by other things than their labels."""
    tables = filter(None, map(columns.find_table, declared))
    return any(columns.named_labels(table) is not None for table in tables)


def _folders_disagree(folder: Path, entries: list[Entry]) -> bool:
    """Whether the images lie in what could be class folders, which group them in another way."""
    pairs = set()
    for entry in entries:
        assert isinstance(entry.image, Path)
        above = (
            entry.image.relative_to(folder).parts[:-1] if entry.image.is_relative_to(folder) else ()
        )
        names = [n for n in above if not split_in(n) and n.casefold() not in folders.STORAGE_NAMES]
        pairs.add((tuple(names[-1:]), entry.label))
    places, labels = ({pair[side] for pair in pairs} for side in (0, 1))
    return len(places) > 1 and not len(pairs) == len(places) == len(labels)
