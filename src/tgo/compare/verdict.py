"""A comparison in a sentence for each group."""

import pandas as pd

from tgo.compare.differences import BEST, HELD_OUT, ONE_SEED, deciding_metric
from tgo.compare.runs import Group
from tgo.publish.ranking import UNRANKABLE_REASONS
from tgo.publish.view import View


def verdicts(groups: list[Group], changes: pd.DataFrame) -> list[str]:
    view = groups[0].runs[0].view
    ranked = deciding_metric(groups)
    reason = UNRANKABLE_REASONS.get(ranked or "")
    rows = changes[
        changes.metric.isin([HELD_OUT, *([] if reason else [f"{BEST}{ranked}", ranked])])
    ]
    if rows.empty:
        reason = reason or "these runs share no metric that says which is better"
        return [f"There is no verdict: {reason}."]
    return [_verdict(groups[0], g, rows[rows.group == g.label], view) for g in groups[1:]]


def label_of(view: View, metric: str) -> str:
    if metric == HELD_OUT:
        return "The model's own held-out accuracy"
    return (
        view.label(metric)
        if metric in view.manifest.metrics
        else f"{view.label(metric.removeprefix(BEST))}, best layer"
    )


def _verdict(first: Group, group: Group, rows: pd.DataFrame, view: View) -> str:
    """It rests on the first row: the model's own accuracy if it has one, or else its best layer."""
    lead = rows.iloc[0]
    if pd.isna(lead.low):
        return f"{group.title} cannot be compared with {first.title}: {lead.note}."
    info = view.manifest.metrics.get(lead.metric.removeprefix(BEST))
    is_better = (lead.difference > 0) != (info is not None and info.better == "lower")
    if lead.low <= 0 <= lead.high:
        outcome = "cannot be told from"
    elif lead.note == ONE_SEED:
        outcome = f"scores {'better' if is_better else 'worse'} in this one run than"
    elif _caveats(first, group, lead.note):  # the lead may not be the model's
        outcome = f"scores {'better' if is_better else 'worse'}, as measured, than"
    else:
        outcome = f"is {'better' if is_better else 'worse'} than"
    # The other rows answer other questions, and would read as a contradiction of the verdict.
    directions = (rows.low > 0).astype(int) - (rows.high < 0)
    rows = rows[directions == directions.iloc[0]]
    figures = " ".join(
        f"{label_of(view, row.metric)}{_where(row.layer, row.baseline_layer)}: "
        f"{row.value:.3g} against "
        f"{row.baseline_value:.3g}, a difference of {row.difference:+.3g} "
        f"({row.low:+.3g} to {row.high:+.3g})."
        for row in rows.dropna(subset="low").itertuples()
    )
    return " ".join(
        [f"{group.title} {outcome} {first.title}.", figures, *_caveats(first, group, lead.note)]
    )


def _where(layer: str, baseline_layer: str) -> str:
    if layer == "model":
        return ""
    return f" ({layer})" if layer == baseline_layer else f" ({layer} against {baseline_layer})"


def _caveats(first: Group, group: Group, note: str) -> list[str]:
    a, b = (each.runs[0].params(seeds=False) for each in (first, group))
    measured = [
        key
        for key in ("measure.protocol", "measure.probe", "measure.probe_fit")
        if a.get(key) != b.get(key)
    ]
    is_paired = first.shares_images_with(group)
    caveats = {
        "With one seed each, another training run could differ by as much.": note == ONE_SEED,
        "They may have been measured on other images, which could explain it.": not is_paired,
        f"They differ in {', '.join(measured)}, which itself moves the probe's figures.": measured,
    }
    return [sentence for sentence, applies in caveats.items() if applies]
