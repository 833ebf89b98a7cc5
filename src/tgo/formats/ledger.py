"""The record of which files in a directory tgo wrote, with their checksums."""

import json
from pathlib import Path, PurePath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator

from tgo.formats.manifest import Manifest
from tgo.formats.storage import reading

LEDGER = ".tgo-files.json"
Writer = Literal["results", "comparison", "backbones", "repository"]
# Versions 0.1.0 and 0.2.0 wrote no ledger. They listed their figures in this file.
LEGACY_FIGURE_LIST = "figures/.drawn"
LEGACY_RESULTS = ("run.json", "summary.json", "findings.json", "report.html", LEGACY_FIGURE_LIST)
LEGACY_COMPARISON = ("compare.html", "compare_curves.csv", "compare_differences.csv", "compare.png")


def _validate_relative_path(name: str) -> str:
    if PurePath(name).anchor or ".." in PurePath(name).parts:
        raise ValueError(f"{name} is outside the ledger's directory")
    return name


RelativePath = Annotated[str, AfterValidator(_validate_relative_path)]


class Ledger(Manifest):
    kind = "files"

    checksums: dict[Writer, dict[RelativePath, str]] = {}  # by writer, then by POSIX path

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read the ledger of `directory`. It is empty if there is no such file."""
        return cls.read(directory / LEDGER) if (directory / LEDGER).exists() else cls()

    def with_checksums(self, writer: Writer, checksum_by_name: dict[str, str]) -> Self:
        return self.replace(checksums=self.checksums | {writer: checksum_by_name})


def list_legacy_files(directory: Path, writer: Writer, ledger: Ledger) -> list[str]:
    """List the existing files that `writer` created in `directory` before tgo had a ledger."""
    names: list[str] = []
    if writer in ledger.checksums:
        return names
    if writer == "results" and (directory / LEGACY_FIGURE_LIST).exists():
        figures = (directory / LEGACY_FIGURE_LIST).read_text("utf-8").splitlines()
        names = [*LEGACY_RESULTS, *(f"figures/{Path(name).name}" for name in figures)]
        if (manifest_path := directory / "run.json").exists():
            with reading(manifest_path):
                tables = json.loads(manifest_path.read_bytes())["sha256"]
            names += [Path(name).name for name in tables]
    elif writer != "results" and all((directory / name).exists() for name in LEGACY_COMPARISON[:2]):
        names = list(LEGACY_COMPARISON) if writer == "comparison" else ["backbones.csv"]
    return [name for name in names if (directory / name).is_file()]


def list_output_files(directory: Path) -> set[str]:
    """List the results and comparisons of any version of tgo, as paths relative to `directory`."""
    if not any(
        (directory / name).exists() for name in (LEDGER, LEGACY_FIGURE_LIST, "compare.html")
    ):
        return set()
    ledger = Ledger.from_directory(directory)
    writers: tuple[Writer, ...] = ("results", "comparison", "backbones")
    return {
        name
        for writer in writers
        for name in ledger.checksums.get(writer) or list_legacy_files(directory, writer, ledger)
    }
