"""The claims about how geometry moves through training (RQ1, RQ2 and the first of RQ3)."""

import numpy as np

from tgo.publish.findings.curves import over_training
from tgo.publish.findings.evidence import Evidence, Shown, needs, veto
from tgo.publish.findings.scope import Untested, late_start
from tgo.publish.view import View, number

DIP_OVER = 0.08  # share of training by which the paper's centroid distance is climbing again
PEAK_WINDOW = (0.04, 0.25)  # the first quarter, less what cannot be told from the start
OVERALL = "It ends # {above|below} its start"


def probe_rises(view: View, metric: str) -> Evidence:
    probe = over_training(view, metric, mean_of_layers=True)
    start, peak, end = probe[0], probe.highest(probe.during(0, 1)), probe[-1]
    return Evidence(
        f"Averaged over layers, probe accuracy goes from {start} to {end}",
        [
            needs(probe, "rise", end - start, OVERALL),
            veto(probe, "end less peak", end - peak, "It ends # {above|below} its peak"),
        ],
        [Shown([probe], [start, peak, end], level=start.value + probe.negligible)],
        blind=late_start(view),
    )


def fisher_dips(view: View, metric: str) -> Evidence:
    fisher = over_training(view, metric)
    start, middle, end = fisher[0], fisher.lowest(fisher.during(0.25, 0.75)), fisher[-1]
    elsewhere = fisher.lowest(np.append(fisher.during(0, 0.25), fisher.during(0.75, 1)))
    return Evidence(
        f"The Fisher ratio goes from {start} through {middle} to {end}",
        [
            needs(fisher, "fall", start - middle, "It {falls|rises} by # to mid-training"),
            needs(fisher, "rise", end - start, OVERALL),
            veto(
                fisher,
                "lowest elsewhere less mid-training",
                elsewhere - middle,
                f"At {elsewhere.at} it is # {{higher|lower}} than in mid-training",
            ),
        ],
        [
            Shown(
                [fisher],
                [start, middle, end],
                fisher.window(0.25, 0.75),
                start.value - fisher.negligible,
            )
        ],
        blind=late_start(view),
    )


def centroids_settle(view: View, metric: str) -> Evidence:
    distance = over_training(view, metric)
    late = distance.during(0.2, 1)
    if len(late) < 3 or not len(distance.during(0.2, 0.4)):
        raise Untested("it needs three checkpoints after a fifth of training, one of them soon")
    start, dip = distance[0], distance.lowest(distance.during(0, 0.2))
    plateau, end = distance[late[0]], distance[-1]
    climb, drift = plateau - dip, distance.highest(late) - distance.lowest(late)
    sees_dip = len(distance.during(0, DIP_OVER)) > 0
    return Evidence(
        f"Centroid distance goes from {start} through {dip} and {plateau} to {end}",
        [
            needs(distance, "dip", start - dip, f"It {{falls|rises}} by # to {dip.at}"),
            needs(distance, "climb", climb, f"From {dip.at} it {{climbs|falls}} by #"),
            needs(
                distance,
                "half the climb less the later range",
                climb * 0.5 - drift,
                f"From {plateau.at} on it moves by {drift.value:.3g}, which is # {{less|more}} "
                "than half the climb",
            ),
        ],
        [
            Shown(
                [distance],
                [start, dip, plateau],
                distance.window(0, 0.2),
                start.value - distance.negligible,
            )
        ],
        blind=late_start(view) if sees_dip else "it has no checkpoint as early as the paper's dip",
    )


def semantic_expansion(view: View, metric: str) -> Evidence:
    """Growth that remains with the class means taken off is within classes; the rest is between."""
    rank, inside = over_training(view, metric), over_training(view, "within_effective_rank")
    growth, within = rank[-1] - rank[0], inside[-1] - inside[0]
    between = growth - within
    parts = {"growth": growth, "between_classes": between, "within_classes": within}
    details = {name: needs(rank, name, part, "").record() for name, part in parts.items()}
    fisher = over_training(view, "fisher_ratio_corrected")
    grew = growth.bounds()[0] > 0
    return Evidence(
        f"Effective rank goes from {rank[0]} to {rank[-1]}, and within classes from "
        f"{inside[0].value:.3g} to {inside[-1].value:.3g}",
        [
            needs(rank, "growth", growth, "It {grows|shrinks} by #"),
            needs(
                rank,
                "growth between classes less that within",
                growth - within * 2,
                "The class means add # {more|less} to that change than the spread within classes",
            ),
            # Rank also grows when a few strong class directions fade away.
            veto(
                fisher,
                "change in the Fisher ratio",
                fisher[-1] - fisher[0],
                "Meanwhile the Fisher ratio {rises|falls} by #",
            ),
        ],
        [
            Shown([rank, inside], [rank[0], rank[-1]], level=rank[0].value + rank.negligible),
            Shown([fisher], [fisher[0], fisher[-1]], level=fisher[0].value - fisher.negligible),
        ],
        details | {"between_share": number(between.value / growth.value if grew else np.nan, 3)},
        late_start(view),
    )


def manifold_expansion(view: View, metric: str) -> Evidence:
    dimension, probe = over_training(view, metric), over_training(view, "probe_accuracy")
    growth, rise = dimension[-1] - dimension[0], probe[-1] - probe[0]
    return Evidence(
        f"Intrinsic dimension goes from {dimension[0]} to {dimension[-1]}, and probe accuracy "
        f"from {probe[0].value:.3g} to {probe[-1].value:.3g}",
        [
            needs(dimension, "growth", growth, "The dimension {grows|shrinks} by #"),
            needs(probe, "rise in probe accuracy", rise, "The accuracy {rises|falls} by #"),
        ],
        [Shown([c], [c[0], c[-1]], level=c[0].value + c.negligible) for c in (dimension, probe)],
        blind=late_start(view),
    )


def rank_peaks(view: View, metric: str) -> Evidence:
    rank = over_training(view, metric)
    start, peak, end = rank[0], rank.highest(rank.during(*PEAK_WINDOW)), rank[-1]
    later = rank.highest(rank.during(0.25, 1))
    return Evidence(
        f"A class's dimension goes from {start} through {peak} to {end}",
        [
            needs(rank, "fall", peak - end, f"After {peak.at} it {{falls|rises}} by #"),
            needs(rank, "rise", peak - start, f"Up to {peak.at} it {{rises|falls}} by #"),
            veto(
                rank,
                "early peak less later peak",
                peak - later,
                f"At {later.at} it is # {{lower|higher}} than ever in the first quarter",
            ),
        ],
        [
            Shown(
                [rank],
                [start, peak, end],
                rank.window(*PEAK_WINDOW),
                max(start.value, end.value) + rank.negligible,
            )
        ],
        blind=late_start(view),
    )
