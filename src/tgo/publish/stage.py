"""Publishes results: the summary, the findings, the report, DVC's plot data and the figures."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from tgo.compute import ComputeParams
from tgo.console import say
from tgo.formats import results
from tgo.formats.storage import write_json
from tgo.publish.answers import answer_all, as_text
from tgo.publish.dvc_plots import write_plot_data
from tgo.publish.figures.helpers import drawing
from tgo.publish.findings.claims import find
from tgo.publish.params import PublishParams
from tgo.publish.report.report import write_report
from tgo.publish.summary import summarise
from tgo.publish.view import View


def run(work: Path) -> None:
    measured = results.Results.read(results.FOLDER, all_classes=False)
    params, workers = PublishParams.load(), ComputeParams.load().workers

    def also(view: View) -> None:
        write_plot_data(view, work / "plots/data")
        say(as_text(answer_all(measured)))

    publish(measured, results.FOLDER, work / "metrics", work / "plots", params, workers, also)


def publish(
    measured: results.Results,
    source: Path,
    metrics: Path,
    plots: Path,
    params: PublishParams,
    workers: int | None = None,
    also: Callable[[View], None] | None = None,
) -> None:
    """`source` is where the results lie; `metrics` and `plots` are folders to write to.

    `also` runs while other processes draw figures.
    """
    view = View(measured)
    (plots / "figures").mkdir(parents=True)
    with ExitStack() as meanwhile:
        if params.figures:
            say("Drawing figures")
            meanwhile.enter_context(drawing(view, source, plots / "figures", params, workers))
        write_json(metrics / "summary.json", summarise(view))
        write_json(metrics / "findings.json", find(measured))
        write_report(measured, plots / "report.html", params.pictures)
        if also:
            also(view)
