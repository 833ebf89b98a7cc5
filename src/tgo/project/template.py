"""The files that the installed tgo puts into an experiment repo."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from tgo.formats.ledger import Ledger
from tgo.formats.storage import format_json

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries these in tgo/template; pyproject.toml copies them there from the repo's root.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]
COPIED_PATHS = (
    "src/run.py",
    "src/my_metrics/README.md",
    "builtin",
    "data/watched/README.md",
    "plots/templates",
    ".python-version",
)
IGNORE_FILES = (".dvcignore", ".gitignore")
CHECKSUM_LENGTH = 16


def read_template_files() -> dict[str, bytes]:
    """Return the content of the files that are copied whole, by their path in the repo."""
    path_by_name = {"README.md": Path(__file__).with_name("project_readme.md")}
    for name in COPIED_PATHS:
        for path in (TEMPLATE / name, *sorted((TEMPLATE / name).glob("*"))):
            path_by_name[path.relative_to(TEMPLATE).as_posix()] = path
    for path in sorted(PACKAGE.rglob("*")):
        relative_path = path.relative_to(PACKAGE)
        if not {"__pycache__", "template"} & set(relative_path.parts):
            path_by_name[f"src/tgo/{relative_path.as_posix()}"] = path
    return {name: path.read_bytes() for name, path in path_by_name.items() if path.is_file()}


def compute_checksum(content: bytes) -> str:
    """Line endings do not count, because Git may convert them on checkout."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:CHECKSUM_LENGTH]


def record_template_files(ledger: Ledger, content_by_name: Mapping[str, bytes]) -> bytes:
    """Return the content of `ledger`'s file, with the checksums of `content_by_name`."""
    checksums = {name: compute_checksum(content) for name, content in content_by_name.items()}
    return format_json(ledger.with_checksums("repository", checksums).stamped()).encode()
