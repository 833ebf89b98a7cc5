"""The headline metrics of several groups, overlaid."""

from pathlib import Path
from typing import Any

from tgo.compare.runs import Group
from tgo.compare.statistics import pooled, shared_metrics
from tgo.publish.figures.style import apply_style, class_colours, panels, time_axis

MOST_METRICS = 4


def save_figure(groups: list[Group], path: Path) -> None:
    metrics = shared_metrics(groups)[:MOST_METRICS]
    has_timeline = any(group.runs[0].view.has_timeline for group in groups)
    with apply_style():
        figure, axes = panels(1 + has_timeline, len(metrics), 2.9, 2.5)
        for column, metric in enumerate(metrics):
            for group, colour in zip(groups, class_colours(len(groups)), strict=True):
                view, grid = group.runs[0].view.having(metric), pooled(group, metric)
                cuts: list[tuple[Any, Any, Any]] = [
                    (axes[-1, column], view.depths, (-1, slice(None)))
                ]
                if has_timeline:
                    cuts.append(
                        (axes[0, column], view.times, (slice(None), view.last_layer(metric)))
                    )
                for panel, x, cut in cuts:
                    panel.plot(x, grid.value[cut], ".-", color=colour)
                    panel.fill_between(
                        x, grid.low[cut], grid.high[cut], color=colour, alpha=0.2, linewidth=0
                    )
            if has_timeline:
                time_axis(axes[0, column], view)
            axes[-1, column].set_xlabel("Relative depth")
            axes[0, column].set_title(view.label(metric), fontweight="bold")
        axes[0, 0].set_ylabel("Last layer")
        axes[-1, 0].set_ylabel("Last checkpoint")
        labels = [group.title for group in groups]
        figure.legend(axes[0, 0].lines, labels, loc="outside lower center", ncols=3, fontsize=8)
        figure.savefig(path, dpi=200)
