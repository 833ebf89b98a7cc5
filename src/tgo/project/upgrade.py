"""Brings an experiment repo up to the installed tgo, and keeps what its owner added or edited."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tgo.errors import TgoError, listing
from tgo.formats.ledger import LEDGER, Ledger
from tgo.params import read_params
from tgo.prepare import watch
from tgo.prepare.params import DataParams
from tgo.project.files import apply_changes, encode_like, read_text
from tgo.project.merge import merge_lines, merge_params, merge_pipeline
from tgo.project.requirements import pin_requirements
from tgo.project.template import (
    IGNORE_FILES,
    PACKAGE,
    compute_checksum,
    read_template_files,
    record_template_files,
)

# The checksums of the files that 0.1.0 and 0.2.0 wrote, because their repos have no ledger.
LEGACY_CHECKSUMS = Path(__file__).with_name("legacy_checksums.json")


@dataclass
class UpgradePlan:
    content_by_name: dict[str, bytes | None] = field(default_factory=dict)  # None deletes
    kept_names: list[str] = field(default_factory=list)  # edited files that stay as they are
    conflicting_names: list[str] = field(default_factory=list)  # code that both sides changed


def upgrade(directory: Path, force: bool = False) -> tuple[Path | None, UpgradePlan]:
    """Compute every new file first, then write all or none.

    Args:
        directory: The experiment repo.
        force: Whether to replace edited code that the installed tgo changes too.

    Returns:
        The backup directory, or None if the repo was up to date, and what was changed.
    """
    if not ((directory / "src/tgo").is_dir() and (directory / "dvc.yaml").exists()):
        raise TgoError(
            f"{directory.resolve()} is not an experiment repo: it lacks src/tgo or dvc.yaml."
        )
    if (directory / "src/tgo").resolve() == PACKAGE:
        raise TgoError("This is the running tgo's own source. Upgrade it with git.")
    ledger, template_files = Ledger.from_directory(directory), read_template_files()
    plan = _plan_template_files(
        directory, template_files, _get_previous_checksums(directory, ledger)
    )
    if plan.conflicting_names and not force:
        raise TgoError(
            f"You edited {listing(plan.conflicting_names)}, which this upgrade would replace. "
            "Nothing was changed. `tgo upgrade --force` replaces it and keeps a backup."
        )
    plan.content_by_name |= _merge_user_files(directory, plan.content_by_name)
    # The ledger comes last, so that a second run completes an upgrade that was killed.
    plan.content_by_name[LEDGER] = record_template_files(ledger, template_files)
    return apply_changes(directory, plan.content_by_name, "before-upgrade-"), plan


def _get_previous_checksums(directory: Path, ledger: Ledger) -> dict[str, str]:
    """Return the checksums of the files as the repo's version of tgo wrote them."""
    if "repository" in ledger.checksums:
        return ledger.checksums["repository"]

    def count_matches(checksum_by_name: dict[str, str]) -> int:
        return sum(_read_checksum(directory / name) == c for name, c in checksum_by_name.items())

    releases: dict[str, dict[str, str]] = json.loads(LEGACY_CHECKSUMS.read_bytes())
    return max(releases.values(), key=count_matches)


def _plan_template_files(
    directory: Path, template_files: Mapping[str, bytes], previous_checksums: Mapping[str, str]
) -> UpgradePlan:
    """Compare each file three ways: as tgo wrote it, as it is, and as tgo would write it now."""
    plan = UpgradePlan()
    for name in sorted(template_files.keys() | previous_checksums.keys()):
        content, previous_checksum = template_files.get(name), previous_checksums.get(name)
        new_checksum = None if content is None else compute_checksum(content)
        current_checksum = _read_checksum(directory / name)
        if current_checksum == new_checksum:
            continue
        if current_checksum in (None, previous_checksum):
            plan.content_by_name[name] = content
        elif new_checksum == previous_checksum or not name.startswith(("src/tgo/", "src/run.py")):
            plan.kept_names.append(name)
        else:
            plan.content_by_name[name] = content
            plan.conflicting_names.append(name)
    return plan


def _merge_user_files(directory: Path, changes: Mapping[str, bytes | None]) -> dict[str, bytes]:
    """Return the new content of the files that are merged. `changes` has that of the others."""
    current_names = {
        path.relative_to(directory).as_posix()
        for path in (directory / "src/tgo").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    final_names = {
        name for name in current_names | changes.keys() if changes.get(name, b"") is not None
    }

    def will_exist(path: str) -> bool:
        return any(Path(name).is_relative_to(path) for name in final_names)

    requirements_path = directory / "requirements.txt"
    requirements = read_text(requirements_path) if requirements_path.exists() else ""
    merged = {
        "params.yaml": merge_params(directory / "params.yaml"),
        "dvc.yaml": merge_pipeline(directory / "dvc.yaml", will_exist),
        "requirements.txt": encode_like(pin_requirements(requirements), requirements_path),
        **{name: merge_lines(directory / name) for name in IGNORE_FILES},
    }
    # `prepare` adds this stage, but does not run when its outputs are kept with `dvc commit`.
    source = (read_params(directory / "params.yaml").get("data") or {}).get("source")
    if watch.is_watched(source or DataParams().source) and not watch.has_stage(
        directory / watch.PIPELINE
    ):
        merged |= {
            watch.PIPELINE.as_posix(): watch.STAGE.encode(),
            watch.FINGERPRINT.as_posix(): watch.NO_HIDDEN_IMAGES.encode(),
        }
    return merged


def _read_checksum(path: Path) -> str | None:
    return compute_checksum(path.read_bytes()) if path.exists() else None
