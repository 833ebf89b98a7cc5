"""Publishes results, and any features, to the output directory of `tgo observe`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tgo.api.redaction import redact_results
from tgo.errors import TgoError
from tgo.formats import dynamics, features, results
from tgo.formats.ledger import Ledger
from tgo.formats.output_directory import OutputDirectory
from tgo.formats.staging import create_staging_directory
from tgo.formats.tables import write_table_copies
from tgo.publish.params import PublishParams
from tgo.publish.stage import publish

STORE, DYNAMICS = features.FOLDER.name, dynamics.FOLDER.name
RESULT_FILES = (results.MANIFEST, *results.FILES, "summary.json", "findings.json", "report.html")


def has_features_of(directory: Path, manifest: results.ResultsManifest) -> bool:
    """Whether `directory` has features, and the results of `manifest` were loaded from there."""
    if not all((directory / name).exists() for name in (STORE, results.MANIFEST)):
        return False
    stored = results.ResultsManifest.read(directory / results.MANIFEST)
    has_same_arrays = stored.sha256.get(results.ARRAYS) == manifest.sha256.get(results.ARRAYS)
    return has_same_arrays and stored.data_hash == manifest.data_hash


class ResultsWriter:
    """Writes one run to `directory`. The constructor raises TgoError on a foreseeable conflict.

    Args:
        directory: The output directory. It need not exist.
        params: Which figures to draw, and whether to keep pictures.
        keep_features: Whether the results were measured from the features in `directory`.
            Otherwise those features belong to the previous run, and are removed with it.
    """

    def __init__(self, directory: Path, params: PublishParams, keep_features: bool = False) -> None:
        self.directory, self.params = directory, params
        self.has_features = keep_features and (directory / STORE).is_dir()
        figures = [f"figures/overview.{extension}" for extension in params.figures]
        self._open_output().check_writable([*RESULT_FILES, *figures])

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """Yield a work directory for `commit`, and commit it if the block succeeds."""
        with create_staging_directory(self.directory) as work_directory:
            yield work_directory
            self.commit(work_directory)

    def commit(self, work_directory: Path) -> None:
        """Publish `metrics/` and the optional `features/` of `work_directory`."""
        staged, output = work_directory / results.FOLDER, self._open_output()
        for name in (STORE, DYNAMICS):
            if (source := work_directory / features.FOLDER.with_name(name)).exists():
                source.rename(staged / name)
            elif self.has_features and not output.retained and (self.directory / name).exists():
                shutil.copytree(self.directory / name, staged / name)
        self._remove_pictures(staged / STORE)
        redact_results(staged, self.params.pictures)
        write_table_copies(staged, [f"{name}.csv" for name in results.TABLES])
        measured = results.Results.read(staged, all_classes=False)
        publish(measured, staged, staged, staged, self.params)
        output.commit(staged)
        if output.retained:
            self._remove_pictures(self.directory / STORE)

    def _remove_pictures(self, store_directory: Path) -> None:
        if not self.params.pictures and store_directory.exists():
            from tgo.formats.pictures import remove_picture_arrays  # Zarr is slow to import

            remove_picture_arrays(store_directory)

    def _open_output(self) -> OutputDirectory:
        store_directory = self.directory / STORE
        if not (store_directory / "zarr.json").exists():
            return OutputDirectory(self.directory, "results")
        from tgo.formats.pictures import list_picture_arrays
        from tgo.formats.store import Store

        checksums = Ledger.from_directory(self.directory).checksums
        is_listed = f"{STORE}/zarr.json" in checksums.get("results", {})
        # A listed store is rewritten to remove its pictures, so that its checksums stay valid.
        needs_rewrite = (
            is_listed and not self.params.pictures and list_picture_arrays(store_directory)
        )
        if self.has_features and not needs_rewrite:
            return OutputDirectory(self.directory, "results", retained=(STORE, DYNAMICS))
        if is_listed:
            return OutputDirectory(self.directory, "results")
        # Only `tgo observe` records `weights`. Other features may be impossible to extract again.
        if "weights" not in Store(store_directory).manifest.params.get("model", {}):
            raise TgoError(
                f"{store_directory} was recorded during training, so tgo does not replace it. "
                "Choose another output directory."
            )
        unverified = [name for name in (STORE, DYNAMICS) if (self.directory / name).exists()]
        return OutputDirectory(self.directory, "results", unverified=unverified)
