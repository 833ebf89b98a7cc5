"""Results in Python: tables, matrices and figures."""

import html
from itertools import product
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tgo.errors import TgoError, listing
from tgo.formats import results
from tgo.formats.archive import Archive
from tgo.publish.answers import answer_all, as_text
from tgo.publish.ranking import rank_layers
from tgo.publish.view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Observation:
    """What was measured, at one checkpoint or through training."""

    def __init__(self, measured: results.Results) -> None:
        self.results = measured
        self._view = View(measured)

    @property
    def table(self) -> pd.DataFrame:
        """A row per layer and metric, and per checkpoint where the run has a time."""
        return self._without_idle_time(self.results.geometry)

    @property
    def classes(self) -> pd.DataFrame:
        """The per-class metrics in full."""
        return self._without_idle_time(self.results.classes)

    @property
    def images(self) -> pd.DataFrame:
        """A row per image: its held-out prediction, how doubtful its label is, and more."""
        return self.results.images.copy()

    @property
    def confusions(self) -> pd.DataFrame:
        """What each class is taken for, the largest share first."""
        return self.results.confusions.copy()

    @property
    def ranking(self) -> pd.DataFrame:
        """A row per layer, the best first, with how far it is behind the best."""
        return self.rank()

    def rank(self, metric: str | None = None) -> pd.DataFrame:
        """The ranking by another metric than the probe's accuracy."""
        if metric is not None and metric not in self._view.grids:
            raise TgoError(
                f"{metric!r} was not measured. Choose from {listing(self._view.grids, 99)}."
            )
        manifest, tables = self.results.manifest, []
        for set_, labelling in product(manifest.sets, manifest.labellings):
            keys, view = manifest.keys(set_, labelling), View(self.results.select(set_, labelling))
            if metric is None or metric in view.grids:
                table = rank_layers(view, metric)
                tables.append(table.assign(**keys)[[*keys, *table]])
        return pd.concat(tables, ignore_index=True)

    def select(self, set: str | None = None, labelling: str | None = None) -> Observation:
        """One set and labelling of a run that has several. By default, the first."""
        return Observation(self.results.select(set, labelling))

    @property
    def sample_size(self) -> pd.DataFrame:
        """The last layer's metrics on fewer images per class."""
        return self.results.sample_size.copy()

    @property
    def findings(self) -> dict[str, Any]:
        """The plain answers and the verdicts on the paper's claims, as in findings.json."""
        from tgo.publish.findings.claims import find

        return find(self.results)

    def matrix(
        self, metric: str, layer: str | None = None, step: int | None = None
    ) -> pd.DataFrame:
        """Class × class distances, layer × layer similarity, or the PCA projection's coordinates.

        The default is the last layer and checkpoint.
        """
        info = self.results.manifest.metrics.get(metric)
        rows = info.matrix if info else None
        values = self._view.results.matrix(metric, layer, step) if info else None
        if values is None:
            kept = listing(
                key for key in self.results.arrays if key.partition("/")[0] in self._view.grids
            )
            raise TgoError(
                f"There is no such matrix of {metric!r}. As metric/step/layer, there are: {kept}."
            )
        if rows == "images":
            labels = np.array([*self._view.classes, None])[self._view.results.arrays["labels"]]
            return pd.DataFrame(values, labels, ["first", "second"])
        names = {"layers": self._view.layers, "classes": self._view.classes}.get(rows or "")
        return pd.DataFrame(values, names, names)

    def plot(self, name: str | None = None) -> Figure:
        """The overview, or a figure by its file's name: a metric, `centroid_matrix` and so on."""
        from tgo.publish.figures.catalogue import draw

        return draw(self._view, name)

    def save(self, folder: str | PathLike[str], pictures: bool = True) -> None:
        """Writes the tables, the report and the figures. `tgo.load` reads them back.

        pictures: whether the output holds thumbnails of the images, where tgo has them.
        """
        from tgo.api.output import ResultsWriter, has_features_of
        from tgo.publish.params import PublishParams

        directory = Path(folder)
        keep_features = has_features_of(directory, self.results.manifest)
        writer = ResultsWriter(directory, PublishParams(pictures=pictures), keep_features)
        with writer.stage() as work_directory:
            self.results.write(work_directory / results.FOLDER)
        arrays = self.results.arrays
        if isinstance(arrays, Archive) and arrays.path.parent == directory.resolve():
            self.results = results.Results.read(directory)  # its arrays' file was just replaced
            self._view = View(self.results)

    def __repr__(self) -> str:
        lines = self._overview().to_string().splitlines()
        table = "\n".join([self._heading(), *map(str.rstrip, lines)])
        return "\n\n".join(filter(None, [self._in_words(), table]))

    def _repr_html_(self) -> str:
        lines = [*self._in_words().splitlines(), self._heading()]
        return "".join(f"<p>{html.escape(line)}</p>" for line in lines) + self._overview().to_html()

    def _in_words(self) -> str:
        left_out = [item.sentence for item in self.results.manifest.left_out]
        return "\n".join(filter(None, [as_text(answer_all(self.results)), *left_out]))

    def _heading(self) -> str:
        view = self._view
        when = f", {view.time_label.lower()} {view.times[-1]:g}" if self._has_time() else ""
        images = len(view.results.arrays["labels"])
        classes, layer = len(view.classes), view.layers[view.main]
        return f"{images:,} images, {classes:,} classes, layer {layer}{when}"

    def _overview(self) -> pd.DataFrame:
        """The last layer and checkpoint, as text."""
        table = self._view.results.geometry
        rows = table[
            (table.step == self._view.steps[-1]) & (table.layer == self.results.main_layer)
        ]
        rows = rows.set_index("metric").rename_axis(None)
        rows = rows.reindex([name for name in self._view.grids if name in rows.index])
        shown = rows[["value", "low", "high", "chance"]].map(
            lambda x: "" if pd.isna(x) else f"{x:.4g}"
        )
        return shown.assign(note=rows.note) if rows.note.any() else shown

    def _without_idle_time(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.drop(columns=[] if self._has_time() else ["epoch", "step"])

    def _has_time(self) -> bool:
        return self._view.has_timeline or bool(self._view.times[0])


def load(folder: str | PathLike[str]) -> Observation:
    """Opens the output of `tgo observe`, or an experiment repo's results."""
    return Observation(results.Results.read(results.find(Path(folder))))
