"""A feature store that grows by a checkpoint at a time, and has one writer at a time."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from filelock import FileLock

from tgo.console import say
from tgo.errors import TgoError
from tgo.formats.features import FeaturesManifest
from tgo.formats.manifest import Time
from tgo.formats.output_directory import LOCK
from tgo.formats.store import Store, StoreWriter, content_hash

OTHER_IMAGES = "The loader gave other images than before, or in another order. Use shuffle=False."


class Recording:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = self._on_disk()
        self._may_repeat = self.manifest is not None  # training resumes from before the crash

    def check_time(self, time: Time) -> None:
        times = self.manifest.checkpoints if self.manifest else []
        if times and not self._may_repeat and _when(time) <= _when(times[-1]):
            raise TgoError(f"Epoch {_when(time):g} should be later than the last recorded one.")

    def store(self) -> Store:
        self._check_ownership()
        return Store(self.folder)

    def add(
        self,
        found: FeaturesManifest,
        arrays: Mapping[str, np.ndarray],
        columns: Mapping[str, np.ndarray],
    ) -> int:
        """`found` describes this checkpoint alone. Returns its position.

        The store is whole after every call, so a crash in training loses no epoch.
        """
        (time,), content = found.checkpoints, content_hash(arrays)
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder.with_name(LOCK)):
            self._check_ownership()
            before = self.manifest or found.replace(checkpoints=[])
            if self.manifest:
                self._check_alike(self.manifest, found, columns)
            index = sum(_when(earlier) < _when(time) for earlier in before.checkpoints)
            if before.contents[index : index + 1] == [content]:
                return index
            writer = StoreWriter(self.folder)
            if index < len(before.checkpoints):
                before = self._rewind(before, index, writer)
            writer.allocate(found.shapes, index + 1)
            writer.write(index, arrays)
            if not index:
                writer.write_columns(columns)
            times = [*before.checkpoints, time.replace(step=index)]
            self.manifest = found.replace(checkpoints=times, contents=[*before.contents, content])
            writer.seal(self.manifest)
        self._may_repeat = False
        return index

    def _rewind(
        self, before: FeaturesManifest, index: int, writer: StoreWriter
    ) -> FeaturesManifest:
        """Training went back to an earlier state, so what came after it belongs to a lost run."""
        epoch = _when(before.checkpoints[index])
        if not index:
            raise TgoError(
                f"{self.folder} starts at epoch {epoch:g} with other weights. To resume, record "
                "only the epochs that are trained from now on. For a new run, choose a new folder."
            )
        say(f"Training resumed before epoch {epoch:g}, so the records from there on are replaced.")
        kept = before.replace(
            checkpoints=before.checkpoints[:index], contents=before.contents[:index]
        )
        writer.seal(kept)
        self.manifest = kept
        return kept

    def _check_alike(
        self, before: FeaturesManifest, found: FeaturesManifest, columns: Mapping[str, np.ndarray]
    ) -> None:
        store = Store(self.folder)
        labels = [name for name in columns if "labels" in name]
        same_labels = all(
            np.array_equal(np.asarray(store.column(name)), columns[name]) for name in labels
        )
        if not same_labels or before.data_hash not in (None, found.data_hash):
            raise TgoError(OTHER_IMAGES)
        for name in (found.column(set_name, "groups") for set_name in found.sets):
            if not np.array_equal(np.asarray(store.column(name)), np.asarray(columns.get(name))):
                raise TgoError(
                    f"{self.folder} was recorded with other groups. Give the same groups=, or "
                    "choose a new output directory."
                )
        pooling = [manifest.params["extract"]["pooling"] for manifest in (before, found)]
        if before.shapes != found.shapes or pooling[0] != pooling[1]:
            raise TgoError(
                f"{self.folder} was recorded with other layers or options. Give the same ones, "
                "or choose a new folder."
            )

    def _check_ownership(self) -> None:
        if self._on_disk() != self.manifest:
            raise TgoError(
                f"Another recorder has written to {self.folder.parent}. Give each its own folder; "
                "under DDP, record in one process only."
            )

    def _on_disk(self) -> FeaturesManifest | None:
        """None also where a crash came before the first checkpoint was whole."""
        root = self.folder / "zarr.json"
        return (
            Store(self.folder).manifest if root.exists() and b"tgo-" in root.read_bytes() else None
        )


def _when(time: Time) -> float:
    return time.step if time.epoch is None else time.epoch
