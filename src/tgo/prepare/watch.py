"""Lets DVC see changes to images that lie outside what it hashes for `data.source`.

DVC neither follows a link to a directory nor reads a table, and it cannot see a first such link
appear. So for every source but the built-in ones, `prepare` adds a stage that always runs and only
writes a fingerprint of the images, into a directory that `prepare` depends on.
"""

import hashlib
import os
from pathlib import Path

from tgo.errors import TgoError
from tgo.params import read_params
from tgo.prepare.params import DataParams
from tgo.sources import tree
from tgo.sources.layouts import builtin
from tgo.sources.listing import Listing

NAME = "watch"
PIPELINE, FINGERPRINT = Path("data/dvc.yaml"), Path("data/watched/fingerprint")
NO_HIDDEN_IMAGES = "DVC sees every image.\n"  # the fingerprint of such a source
STAGE = f"""\
# Written by `prepare`, because DVC cannot see all of the images of data.source.
stages:
  {NAME}:
    wdir: ..
    cmd: python src/run.py {NAME}
    always_changed: true
    outs:
      - {FINGERPRINT.as_posix()}: {{cache: false}}
"""


def arrange(listed: Listing) -> None:
    """Add the stage if this source needs it, and remove it if not."""
    if not is_watched(listed.source):
        if PIPELINE.exists() and PIPELINE.read_text("utf-8") == STAGE:
            for file in (PIPELINE, PIPELINE.with_suffix(".lock"), FINGERPRINT):
                file.unlink(missing_ok=True)
        return
    if not has_stage(PIPELINE):
        PIPELINE.write_text(STAGE)
    write_fingerprint(listed)


def is_watched(source: str) -> bool:
    return source not in builtin.NAMES


def has_stage(pipeline_path: Path) -> bool:
    """Whether `pipeline_path` has the stage. Raise TgoError if it exists without it."""
    if pipeline_path.exists() and NAME not in (read_params(pipeline_path).get("stages") or {}):
        raise TgoError(
            f"tgo needs a stage in {pipeline_path}, but did not write that file. Move your stages "
            f"to another dvc.yaml, or add this one to them:\n{STAGE.partition('stages:\n')[2]}"
        )
    return pipeline_path.exists()


def run() -> None:
    write_fingerprint(DataParams.load().listing())


def write_fingerprint(listed: Listing) -> None:
    """Hash sizes and times, as DVC does to detect a change."""
    if not _has_blind_spot(listed):
        FINGERPRINT.write_text(NO_HIDDEN_IMAGES)
        return
    content = hashlib.sha256()
    for entry in listed.entries:
        file = getattr(entry.image, "file", entry.image)
        found = file.stat() if isinstance(file, Path) and file.exists() else None
        content.update(repr((entry[:3], found and (found.st_size, found.st_mtime_ns))).encode())
    FINGERPRINT.write_text(content.hexdigest() + "\n")


def _has_blind_spot(listed: Listing) -> bool:
    source = Path(listed.source)
    files = [entry.image for entry in listed.entries if isinstance(entry.image, Path)]
    if not source.is_dir():
        return bool(files)
    outside = any(
        not Path(os.path.normpath(file)).is_relative_to(os.path.normpath(source)) for file in files
    )
    return outside or _has_linked_folder(source)


def _has_linked_folder(folder: Path) -> bool:
    return any(sub.is_symlink() or _has_linked_folder(sub) for sub in tree.subfolders(folder))
