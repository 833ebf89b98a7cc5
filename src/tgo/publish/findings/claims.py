"""The ten claims, each with its rule, and the verdicts on one run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tgo.formats.results import Results
from tgo.formats.storage import stamp
from tgo.publish.answers import answer_all
from tgo.publish.findings import classes, depth, training
from tgo.publish.findings.evidence import Check, Evidence, Shown
from tgo.publish.findings.scope import Untested, shortfall
from tgo.publish.findings.turning_points import turning_points
from tgo.publish.view import View

STAMP = stamp("findings", 2)
QUESTIONS = {
    "RQ1": "Do classes separate steadily through training?",
    "RQ2": "Do the classes explain the growth in rank?",
    "RQ3": "How does the shape of each class evolve?",
    "RQ4": "Is the work spread evenly over depth?",
}
WORST_FIRST = ("contradicted", "inconclusive", "supported")


class Claim(NamedTuple):
    question: str
    text: str
    rule: Callable[[View, str], Evidence]
    metric: str  # the paper's own estimator


CLAIMS = (
    Claim(
        "RQ1",
        "Probe accuracy, averaged over layers, rises through training",
        training.probe_rises,
        "probe_accuracy",
    ),
    Claim(
        "RQ1",
        "The Fisher ratio falls until mid-training, then ends above its start",
        training.fisher_dips,
        "fisher_ratio",
    ),
    Claim(
        "RQ1",
        "Centroid distance dips, climbs, then holds after a fifth of training",
        training.centroids_settle,
        "centroid_distance",
    ),
    Claim(
        "RQ2",
        "Effective rank grows because class directions are added",
        training.semantic_expansion,
        "effective_rank",
    ),
    Claim(
        "RQ2",
        "Intrinsic dimension grows together with separability",
        training.manifold_expansion,
        "intrinsic_dimension",
    ),
    Claim(
        "RQ3",
        "Local rank peaks in the first quarter of training, then falls",
        training.rank_peaks,
        "local_pca_rank",
    ),
    Claim(
        "RQ3",
        "Classes differ in local rank",
        classes.classes_differ,
        "local_pca_rank",
    ),
    Claim(
        "RQ4",
        "Probe accuracy rises with depth, fastest in the last blocks, and is highest at the end",
        depth.probe_rises_late,
        "probe_accuracy",
    ),
    Claim(
        "RQ4",
        "The Fisher ratio is flat in the middle and jumps in the last two blocks",
        depth.fisher_jumps,
        "fisher_ratio",
    ),
    Claim(
        "RQ4",
        "Geometry changes about a third of the way in, well before classes separate",
        depth.transition_zone,
        "fisher_ratio",
    ),
)


@dataclass(frozen=True, eq=False)
class Finding:
    claim: Claim
    metric: str
    verdict: str
    sentence: str
    reason: str | None = None  # why it is untested
    deciding: Check | None = None
    checks: Sequence[Check] = ()
    shown: Sequence[Shown] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    corrected: Finding | None = None  # the same rule on the estimator without sample-size bias

    def record(self) -> dict[str, Any]:
        return {
            "metric": self.metric,
            "verdict": self.verdict,
            "reason": self.reason,
            "effect": self.deciding and self.deciding.record(),
            "sentence": self.sentence,
            "checks": [check.record() | {"verdict": check.verdict} for check in self.checks],
            **self.details,
        } | ({"corrected": self.corrected.record()} if self.corrected else {})


def find(results: Results) -> dict[str, Any]:
    """The content of findings.json. The claims are tested on the first set and labelling."""
    view = View(results)
    claims = [
        {"id": f.claim.rule.__name__, "question": f.claim.question, "claim": f.claim.text}
        | f.record()
        for f in judge_claims(view)
    ]
    answers = [answer.model_dump() for answer in answer_all(results)]
    return STAMP | {"answers": answers, "claims": claims, "turning_points": turning_points(view)}


def judge_claims(view: View) -> list[Finding]:
    return [_with_corrected(view, _judge(view, claim, claim.metric)) for claim in CLAIMS]


def _with_corrected(view: View, finding: Finding) -> Finding:
    """Where the corrected estimator tells another story than the paper's, both are told."""
    if (partner := view.corrected(finding.metric)) is None:
        return finding
    corrected = _judge(view, finding.claim, partner)
    if not corrected.checks or corrected.verdict == finding.verdict:
        return replace(finding, corrected=corrected)
    sentence = (
        f"{finding.sentence} With {partner}, which is free of sample-size bias, the claim is "
        f"{corrected.verdict}. {corrected.sentence}"
    )
    return replace(
        finding, corrected=corrected, sentence=sentence, shown=[*finding.shown, *corrected.shown]
    )


def _judge(view: View, claim: Claim, metric: str) -> Finding:
    try:
        evidence = claim.rule(view, metric)
    except Untested as reason:
        return Finding(
            claim, metric, "untested", f"This run cannot test it: {reason}.", str(reason)
        )
    deciding = min(evidence.checks, key=lambda check: WORST_FIRST.index(check.verdict))
    verdict, sentence = deciding.verdict, f"{evidence.facts}. {deciding.sentence}."
    # Any run can show an effect, but only one that could have shown it can show its absence.
    excuse = None if verdict == "supported" else shortfall(view) or evidence.blind
    if excuse:
        verdict, sentence = "untested", f"{sentence} This run cannot rule the claim out: {excuse}."
    return Finding(
        claim,
        metric,
        verdict,
        sentence,
        excuse,
        deciding,
        evidence.checks,
        evidence.shown,
        evidence.details,
    )
