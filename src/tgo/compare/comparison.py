"""Writes one comparison: a page, a figure and two tables."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pandas as pd

from tgo.compare.differences import BEST, HELD_OUT, ONE_SEED, differences
from tgo.compare.runs import Group, group_runs, open_run, shared_parts
from tgo.compare.statistics import curves, pooled, shared_metrics
from tgo.compare.verdict import label_of, verdicts
from tgo.errors import TgoError
from tgo.formats.output_directory import OutputDirectory
from tgo.formats.paths import shorten_paths
from tgo.formats.staging import create_staging_directory
from tgo.formats.tables import write_table
from tgo.publish.findings.claims import CLAIMS, judge_claims
from tgo.publish.report.charts import time_axis
from tgo.publish.report.page import Json, numbers, write_page

ASSETS = Path(__file__).with_name("assets")
COMPARISON_FILES = ("compare.html", "compare.png", "compare_curves.csv", "compare_differences.csv")


def compare(names: list[str], out: Path) -> str:
    """Returns the verdicts and the main differences, as text."""
    from tgo.compare.figure import save_figure

    if len(names) < 2:
        raise TgoError("Name two or more runs to compare.")
    output = OutputDirectory(out, "comparison")
    output.check_writable(COMPARISON_FILES)
    label_by_name = shorten_paths(names)
    with create_staging_directory(out) as work_directory:
        staged = work_directory / "comparison"
        runs = [
            replace(open_run(name, work_directory / str(index)), name=label_by_name.get(name, name))
            for index, name in enumerate(names)
        ]
        parts, whole = shared_parts(runs), group_runs(runs)
        groups = [group.at(*parts[0]) for group in whole]
        if not (metrics := shared_metrics(groups)):
            raise TgoError("These runs have no metric in common.")
        changes, view = differences(groups), groups[0].runs[0].view
        sentences, all_changes = (
            _by_part(whole, parts, changes) if parts[1:] else (verdicts(groups, changes), changes)
        )
        if len(groups) == 1:
            sentences = [
                f"These runs differ at most in seed, so they make one group: {groups[0].title}."
            ]
        write_table(staged / "compare_curves.csv", curves(groups))
        write_table(staged / "compare_differences.csv", all_changes)
        save_figure(groups, staged / "compare.png")
        about = {
            name: {
                "label": view.label(name),
                "about": view.info(name).about,
                "scaleFree": view.info(name).scale_free,
            }
            for name in metrics
        }
        write_page(
            staged / "compare.html",
            "compare.html",
            ASSETS,
            groups=groups,
            verdicts=sentences,
            labels={name: label_of(view, name) for name in changes.metric},
            differences=changes.astype(object).where(changes.notna(), None).to_dict("records"),
            one_seed=ONE_SEED,
            claims=_claims(groups),
            data={"metrics": about, "groups": [_series(group, metrics) for group in groups]},
        )
        output.commit(staged)
    main = changes.metric.isin(
        [HELD_OUT, *view.down_to("summary")]
    ) | changes.metric.str.startswith(BEST)
    return "\n\n".join(filter(None, ["\n".join(sentences), _as_text(changes[main])]))


def _by_part(
    groups: list[Group], parts: list[tuple[str, str]], first: pd.DataFrame
) -> tuple[list[str], pd.DataFrame]:
    """The verdicts and differences for each set and labelling. `first` has the first one's."""
    sentences, tables = [], []
    for set_, labelling in parts:
        narrowed = [group.at(set_, labelling) for group in groups]
        changes = first
        if (set_, labelling) != parts[0]:  # a model's own accuracy is of the first alone
            changes = differences(narrowed).loc[lambda rows: rows.metric != HELD_OUT]
        heading = f"Set {set_}, labelling {labelling}"
        sentences += [f"{heading}: {sentence}" for sentence in verdicts(narrowed, changes)]
        tables.append(changes.assign(set=set_, labelling=labelling))
    closing = "The curves and the table are of the set {} and the labelling {}.".format(*parts[0])
    return [*sentences, closing], pd.concat(tables)


def _as_text(changes: pd.DataFrame) -> str:
    shown = changes.dropna(subset="value").drop(columns=["baseline", "note", "baseline_layer"])
    if shown.empty:
        return ""
    table = shown.fillna({"exceeds_noise": "unknown"}).to_string(
        index=False, na_rep="", float_format="{:.4g}".format
    )
    return f"Against {changes.baseline.iloc[0]}:\n{table}"


def _series(group: Group, metrics: list[str]) -> Json:
    found = {}
    for name in metrics:
        view, grid = group.runs[0].view.having(name), pooled(group, name)
        found[name] = {
            "layers": view.layers,
            "depths": view.depths.tolist(),
            "roles": view.roles,
            "times": time_axis(view),
        } | {field: numbers(getattr(grid, field)) for field in ("value", "low", "high")}
    return {"title": group.title, "metrics": found}


def _claims(groups: list[Group]) -> dict[str, list[Counter[str]]]:
    """Per claim that some run speaks to and per group, how many runs gave each verdict."""
    found = [[judge_claims(run.view) for run in group.runs] for group in groups]
    tallies = {
        claim.text: [Counter(run[index].verdict for run in group) for group in found]
        for index, claim in enumerate(CLAIMS)
    }
    return {
        text: own
        for text, own in tallies.items()
        if any(set(tally) != {"untested"} for tally in own)
    }
