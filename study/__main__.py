"""Repeats the study of docs/study.md: python -m study [CIFAR100_FOLDER]

It trains what is missing in study/runs/, redraws the page's figures and prints its tables.
"""

import sys
from collections import Counter
from pathlib import Path

import pandas as pd

import tgo
from study import figures, runs
from study.gain import without_gain
from tgo.publish.together import course
from tgo.publish.view import View

HERE = Path(__file__).parent
IMAGES = HERE.parent / "docs/images"
EPOCHS = [1, 4, 12, 20, 40, 100]


def verdicts(seen: dict[runs.Run, tgo.Observation]) -> pd.DataFrame:
    """Per claim and setting, how many seeds gave each verdict."""
    rows = [
        {"setting": f"{run.data}, {run.decay}", "claim": claim["id"], "verdict": _both(claim)}
        for run, observation in seen.items()
        for claim in observation.findings["claims"]
    ]

    def tally(names: pd.Series) -> str:
        return "; ".join(f"{count} {name}" for name, count in Counter(names).most_common())

    return pd.DataFrame(rows).pivot_table("verdict", "claim", "setting", tally, sort=False)


def _both(claim: dict) -> str:
    corrected = claim.get("corrected", claim)["verdict"]
    return claim["verdict"] + ("" if corrected == claim["verdict"] else f" ({corrected})")


def means_over_seeds(curves: dict[runs.Run, pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat({(run.data, run.decay, run.seed): c for run, c in curves.items()})
    return table.groupby(level=[0, 1, 3], sort=False).mean().loc[:, :, EPOCHS]


def why(seen: tgo.Observation) -> pd.DataFrame:
    """By epoch: the probe at `final`, and the whole model's or the blocks' mean of the rest."""
    view, (probe, *others) = View(seen.results), figures.WHY
    columns = {probe: pd.Series(view.grids[probe].value[:, view.main], view.times)}
    return pd.DataFrame(columns | {m: course(view.having(m), m) for m in others}).dropna()


if __name__ == "__main__":
    cifar100 = Path(sys.argv[1]).resolve() if sys.argv[1:] else None
    planned = runs.plan(HERE / "runs", with_cifar100=cifar100 is not None)
    runs.train_all(planned, cifar100)

    seen = {run: tgo.load(run.folder) for run in planned}
    tables = {run: observation.table for run, observation in seen.items()}
    gains = {run: without_gain(run.folder) for run in planned}
    figures.draw_curves(tables, IMAGES / "study.png")
    figures.draw_gain(tables, gains, IMAGES / "study-gain.png")

    curves = {
        run: pd.DataFrame({name: figures.over_training(table, name) for name in figures.TITLES})
        for run, table in tables.items()
    }
    print("Verdicts; in brackets, the corrected estimator's where it differs")
    print(verdicts(seen).to_markdown())
    print("\nThe curves, as means over seeds")
    print(means_over_seeds(curves).round(2).to_string())
    print("\nThe final norm's gain, and `final` with it divided out")
    print(means_over_seeds(gains).round(2).to_string())

    courses = {run: why(seen[run]) for run in planned if run.data == "fashion"}
    figures.draw_why(courses, IMAGES / "study-why.png")
    print("\nAttention, gradients and curvature: least and greatest over seeds")
    by_run = pd.concat({(run.decay, run.seed): table for run, table in courses.items()})
    print(by_run.groupby(level=[0, 2]).agg(["min", "max"]).to_string(float_format="{:.3g}".format))
