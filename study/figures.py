"""Our curves beside the paper's, and what the final norm's gain does to them."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.lines import Line2D

from study import paper
from study.runs import Run
from tgo.publish.figures.style import ACCENT, INK, STYLE, panels

COLOURS = {"all": ACCENT, "matrices": INK}
DECAYS = {"all": "every parameter decays, as in the paper", "matrices": "norms and biases spared"}
DATA = {"fashion": "Fashion sample", "cifar100": "CIFAR-100 subset"}
TITLES = {
    "probe_accuracy": "Probe accuracy",
    "fisher_ratio": "Fisher ratio",
    "centroid_distance": "Centroid distance",
    "local_pca_rank": "Local PCA rank",
}
WHY = {
    "probe_accuracy": "Probe accuracy, final",
    "attention_distance": "Attention distance",
    "attention_entropy": "Attention entropy",
    "head_diversity": "Head diversity",
    "gradient_within": "Gradient agreement\nwithin classes",
    "gradient_snr": "Gradient signal to noise",
    "hessian_top": "Largest Hessian eigenvalue",
    "sharpness": "Sharpness",
}


def over_training(table: pd.DataFrame, metric: str) -> pd.Series:
    rows = table[(table.metric == metric) & (table.epoch >= 1)]
    drawn = rows if metric == "probe_accuracy" else rows[rows.layer == "final"]
    return drawn.groupby("epoch").value.mean()


def over_depth(table: pd.DataFrame, metric: str) -> pd.Series:
    values = table[(table.metric == metric) & (table.epoch == table.epoch.max())].value
    return pd.Series(values.to_numpy()[1:], np.arange(1, len(values)))


def draw_curves(tables: dict[Run, pd.DataFrame], path: Path) -> None:
    data = list(dict.fromkeys(run.data for run in tables))
    columns = [(over_training, metric, curve) for metric, curve in paper.OVER_TRAINING.items()]
    columns += [(over_depth, metric, curve) for metric, curve in paper.OVER_DEPTH.items()]
    with rc_context(STYLE):
        figure, axes = panels(1 + len(data), len(columns), 2.05, 1.9)
        for panels_, (cut, metric, theirs) in zip(axes.T, columns, strict=True):
            panels_[0].plot(list(theirs), list(theirs.values()), ".-", color=COLOURS["all"])
            for run, table in tables.items():
                panel = panels_[1 + data.index(run.data)]
                panel.plot(cut(table, metric), color=COLOURS[run.decay], linewidth=1)
            where = "mean of layers" if metric == "probe_accuracy" else "final"
            by_depth = cut is over_depth
            panels_[0].set_title(f"{TITLES[metric]},\n{'last epoch' if by_depth else where}")
            panels_[-1].set_xlabel("Block" if by_depth else "Epoch")
            for panel in panels_ if by_depth else []:
                panel.set_xticks([1, 4, 7, 10, 13], [1, 4, 7, 10, "final"])
        for panel, name in zip(axes[:, 0], ["The paper", *map(DATA.get, data)], strict=True):
            panel.set_ylabel(name, fontweight="bold")
        _legend(figure)
        figure.savefig(path, dpi=130)


def draw_gain(tables: dict[Run, pd.DataFrame], gains: dict[Run, pd.DataFrame], path: Path) -> None:
    data = list(dict.fromkeys(run.data for run in tables))
    with rc_context(STYLE):
        figure, axes = panels(len(data), 4, 2.6, 2.1)
        for run, without in gains.items():
            size, unevenness, *others = axes[data.index(run.data)]
            line = {"color": COLOURS[run.decay], "linewidth": 1}
            size.plot(without.gain, **line)
            size.set_ylabel(DATA[run.data], fontweight="bold")
            unevenness.plot(without.unevenness, **line)
            for panel, metric in zip(others, ("centroid_distance", "local_pca_rank"), strict=True):
                panel.plot(over_training(tables[run], metric), **line)
                panel.plot(without[metric], ":", **line)
        titles = ["Final norm's gain,\nroot mean square", "Its unevenness,\ndeviation over mean"]
        titles += [f"{TITLES[m]}\n(dotted: gain divided out)" for m in list(TITLES)[2:]]
        for top, bottom, title in zip(axes[0], axes[-1], titles, strict=True):
            top.set_title(title)
            bottom.set_xlabel("Epoch")
        _legend(figure)
        figure.savefig(path, dpi=130)


def draw_why(courses: dict[Run, pd.DataFrame], path: Path) -> None:
    with rc_context(STYLE):
        figure, axes = panels(2, len(WHY) // 2, 2.6, 2.0)
        for panel, (metric, title) in zip(axes.flat, WHY.items(), strict=True):
            for run, table in courses.items():
                panel.plot(table[metric], color=COLOURS[run.decay], linewidth=1)
            panel.set_xscale("symlog", linthresh=1, linscale=0.4)
            panel.set_xticks([0, 1, 4, 12, 40, 100], [0, 1, 4, 12, 40, 100])
            panel.set(
                title=title,
                xlim=(0, 100),
            )
            if metric == "hessian_top":
                panel.set_yscale("log")
                panel.yaxis.set_major_formatter("{x:g}")
        for panel in axes[-1]:
            panel.set_xlabel("Epoch")
        _legend(figure)
        figure.savefig(path, dpi=130)


def _legend(figure) -> None:
    lines = [Line2D([], [], color=colour) for colour in COLOURS.values()]
    figure.legend(lines, DECAYS.values(), loc="outside lower center", ncols=2, fontsize=8)
