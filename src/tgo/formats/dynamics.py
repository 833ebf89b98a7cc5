"""Dynamics: rows and arrays on gradients and curvature, in a folder beside the features."""

import hashlib
from pathlib import Path

from tgo.formats.manifest import Manifest, Params
from tgo.formats.metric_info import MetricInfo
from tgo.formats.storage import digest, reading

FOLDER = Path("features/features.dynamics")
MANIFEST = "dynamics.json"


class DynamicsManifest(Manifest):
    kind = "dynamics"

    metrics: dict[str, MetricInfo]
    params: Params
    data_hash: str | None  # as in the features that it goes with
    parts: dict[int, str]  # by step: a hash of the folder's files, which are a part of results


def hash_part(folder: Path, step: int) -> str:
    files = sorted((folder / str(step)).glob("[!.]*"))
    return hashlib.sha256("".join(map(digest, files)).encode()).hexdigest()[:32]


def beside(store: Path) -> Path:
    return store.with_name(FOLDER.name)


def checked_parts(folder: Path, manifest: DynamicsManifest) -> list[Path]:
    for step, expected in manifest.parts.items():
        with reading(folder / str(step)):
            if hash_part(folder, step) != expected:
                raise ValueError("its checksum does not match")
    return [folder / str(step) for step in manifest.parts]
