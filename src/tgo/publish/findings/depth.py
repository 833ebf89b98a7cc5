"""The claims about where in the network classes separate (RQ4), at the last checkpoint.

Steps are taken between blocks only. The one from the embedding to the first block also changes
the pooling, from the patch mean to the class token, so it says nothing about that block.
"""

import numpy as np

from tgo.publish.findings.curves import NEGLIGIBLE, Curve, over_depth
from tgo.publish.findings.evidence import Check, Evidence, Shown, needs, veto
from tgo.publish.findings.scope import Untested, blocks
from tgo.publish.quantity import Quantity
from tgo.publish.view import View

KNEE = 10 / 12  # the paper's "after block 10", as a share of the depth
ZONE = (0.25, 0.5)  # its "around blocks 4–5"
NEAR_THE_LARGEST = 0.8


def probe_rises_late(view: View, metric: str) -> Evidence:
    inner = blocks(view)
    probe = over_depth(view, metric, [*inner, len(view.layers) - 1])
    last, knee = len(inner) - 1, round(len(inner) * KNEE) - 1
    length = last - knee
    early_pace, late = (probe[knee] - probe[0]) * (length / knee), probe[last] - probe[knee]
    gains = [probe[end] - probe[end - length] for end in range(length, knee + 1)]
    steepest = max(gains, key=lambda gain: gain.value).among(len(gains))
    best = probe.highest(np.arange(last + 1))
    gain = f"The last {length} blocks gain # {{more|less}} than"
    return Evidence(
        f"Probe accuracy goes from {probe[0]} through {probe[knee]} to {probe[-1]}",
        [
            needs(
                probe, "late gain beyond the pace", late - early_pace, f"{gain} the earlier pace"
            ),
            needs(probe, "rise", probe[-1] - probe[0], "It {rises|falls} by # with depth"),
            veto(probe, "late gain less the steepest", late - steepest, f"{gain} an earlier run"),
            veto(probe, "end less best", probe[-1] - best, f"It ends # {{above|below}} {best.at}"),
        ],
        [
            Shown(
                [probe],
                [probe[0], probe[knee], probe[last], probe[-1]],
                (inner[knee], inner[last]),
                probe[knee].value + early_pace.value + probe.negligible,
            )
        ],
    )


def fisher_jumps(view: View, metric: str) -> Evidence:
    inner = blocks(view)
    fisher = over_depth(view, metric, inner)
    middle = np.arange(len(inner) // 4, len(inner) - 2)
    lowest, highest = fisher.lowest(middle), fisher.highest(middle)
    jump = fisher[-1] - fisher[-3]
    return Evidence(
        f"The Fisher ratio lies between {lowest.value:.3g} and {highest.value:.3g} in the middle "
        f"blocks, and goes from {fisher[-3]} to {fisher[-1]}",
        [
            needs(fisher, "jump", jump, "It {rises|falls} by # over the last two blocks"),
            needs(
                fisher,
                "half the jump less the middle's range",
                jump * 0.5 - (highest - lowest),
                "The middle blocks differ by # {less|more} than half of that jump",
            ),
        ],
        [
            Shown(
                [fisher],
                [lowest, highest, fisher[-3], fisher[-1]],
                (inner[middle[0]], inner[middle[-1]]),
                fisher[-3].value + 2 * (highest.value - lowest.value),
            )
        ],
    )


def transition_zone(view: View, metric: str) -> Evidence:
    """Its intervals are ranges of blocks that the data cannot tell from the chosen one."""
    inner = blocks(view)
    separations = separating_blocks(view, metric)
    # A block that separates the classes must change the geometry too. The claim is about others.
    changes = changing_blocks(view, before=max(separations[0], 3))
    lead = separations[0] - changes[0]
    low, high = min(separations) - max(changes), max(separations) - min(changes)
    start, end = (share * len(inner) for share in ZONE)
    inside = [min(block - start, end - block) + 0.5 for block in changes]
    fisher, compared = over_depth(view, metric, inner), inner[1 : max(separations[0], 3) - 1]
    alike = [Quantity(view.grids["cka"].value[-1, i], 0, at=view.layers[i]) for i in compared]
    similarity = Curve(view.label("cka"), np.array(compared), alike, by_depth=True)
    changed, separated = (view.layers[inner[found[0] - 1]] for found in (changes, separations))
    return Evidence(
        f"The Fisher ratio gains most at {separated}, and up to there the geometry changes most "
        f"at {changed}",
        [
            Check(
                "lead in blocks",
                "The change comes # blocks {before|after} the gain",
                *(lead, low, high),
                least=len(inner) / 4,
            ),
            Check(
                "reach into the zone",
                f"The change lies # blocks {{inside|outside}} the zone of blocks {start:.3g} to "
                f"{end:.3g}",
                *(inside[0], min(inside), max(inside)),
                least=0.01,
            ),
        ],
        [
            Shown([fisher], [fisher[separations[0] - 1]]),
            Shown(
                [similarity],
                [similarity[changes[0] - 2]],
                (inner[0] - 1 + start, inner[0] - 1 + end),
            ),
        ],
    )


def changing_blocks(view: View, before: int | None = None) -> list[int]:
    """Numbers of the blocks least like the block before, by CKA, the least alike first."""
    inner = blocks(view, fewest=3)
    if "cka" not in view.metrics:
        raise Untested("cka was not measured")
    change = 1 - view.grids["cka"].value[-1, inner[1 : before - 1 if before else None]]
    if not np.isfinite(change).all() or change.max() < NEGLIGIBLE:
        raise Untested("cka is undefined, or no block changes the geometry by more than a trifle")
    return [int(i) + 2 for i in np.argsort(-change) if change[i] >= NEAR_THE_LARGEST * change.max()]


def separating_blocks(view: View, metric: str) -> list[int]:
    """Numbers of the blocks that may add most to the Fisher ratio, the likeliest first."""
    fisher = over_depth(view, metric, blocks(view, fewest=3))
    gains = {i + 1: fisher[i] - fisher[i - 1] for i in range(1, len(fisher.values))}
    ranked = sorted(gains, key=lambda block: -gains[block].value)
    best = gains[ranked[0]].among(len(gains))
    if best.bounds()[0] <= 0:
        raise Untested("no block clearly raises the Fisher ratio over the block before")
    return [block for block in ranked if (gains[ranked[0]] - gains[block]).bounds()[0] <= 0]
