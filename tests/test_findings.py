"""Each rule on trajectories with planted answers."""

from dataclasses import replace

import numpy as np
import pytest
from planted import planted, through

from tgo.publish.findings.claims import find
from tgo.publish.view import View


def over_time(*points):
    return lambda done, block: through(*points)(done)


def over_blocks(*points):
    return lambda done, block: through(*points)(block)


def dip_at(number):
    return lambda done, block: np.where(block == number, 0.5, 0.95)


def claims(view):
    return {claim["id"]: claim for claim in find(view.results)["claims"]}


FISHER, DISTANCE = "fisher_ratio", "centroid_distance"
RANK, PROBE = "local_pca_rank", "probe_accuracy"
RISE, FALL = over_time(0, 0.1, 1, 0.6), over_time(0, 0.6, 1, 0.1)
JUMP = over_blocks(0, 0.3, 10, 0.3, 11, 0.8, 12, 1.6)

# The paper's curves, as (share of training or block, value) pairs, and the claim drawn from each.
OVER_TRAINING = {
    "probe_rises": (PROBE, [0.01, 0.07, 0.2, 0.19, 1, 0.27]),
    "fisher_dips": (FISHER, [0.01, 0.49, 0.4, 0.37, 1, 0.55]),
    "centroids_settle": (DISTANCE, [0.01, 4.8, 0.04, 3.7, 0.2, 5.3, 1, 5.4]),
    "rank_peaks": (RANK, [0.01, 6.2, 0.15, 8.15, 1, 6.3]),
}
OVER_DEPTH = {
    "probe_rises_late": (PROBE, [1, 0.12, 10, 0.38, 12, 0.57, 13, 0.61]),
    "fisher_jumps": (FISHER, [1, 0.3, 10, 0.3, 11, 0.91, 12, 1.59, 13, 0.55]),
}
ALTERED = {
    "as drawn": lambda x, y: (x, y),
    "upside down": lambda x, y: (x, y.max() + y.min() - y),
    "backwards": lambda x, y: ((x[0] + x[-1] - x)[::-1], y[::-1]),
    "flat": lambda x, y: (x, np.full(len(y), y.mean())),
}


def papers_curve(claim, alteration="as drawn"):
    """Only the stretch that the paper draws has its shape. What the rule must ignore misleads."""
    metric, points = (OVER_TRAINING | OVER_DEPTH)[claim]
    x, y = ALTERED[alteration](np.array(points[::2]), np.array(points[1::2]))

    def shape(done, block):
        if claim in OVER_DEPTH:
            return np.where((done == 1) & (block > 0), np.interp(block, x, y), 3 * y.max())
        drawn = (block == 13) | (claim == "probe_rises")
        curve = np.where(drawn, np.interp(done, x, y), 5 * y.max() * (1 - done))
        return np.where(done > 0, curve, 3 * y.max())

    return {metric: shape}


@pytest.mark.parametrize("alteration", ALTERED)
@pytest.mark.parametrize("claim", OVER_TRAINING | OVER_DEPTH)
def test_only_the_papers_own_shape_supports_a_claim(claim, alteration):
    found = claims(planted(papers_curve(claim, alteration), noise=0.002))[claim]
    if alteration == "as drawn":
        assert found["verdict"] == "supported", found["sentence"]
    else:
        assert found["verdict"] in ("contradicted", "inconclusive"), found["sentence"]
        assert found["verdict"] == "contradicted" or alteration == "flat", found["sentence"]


CASES = [
    ("probe_rises", "contradicted", {PROBE: over_time(0, 0.1, 0.3, 0.6, 1, 0.3)}),
    ("fisher_dips", "contradicted", {FISHER: RISE}),
    ("fisher_dips", "contradicted", {FISHER: over_time(0, 0.49, 0.4, 0.3, 1, 0.4)}),
    ("fisher_dips", "contradicted", {FISHER: over_time(0, 0.5, 0.05, 0.2, 1, 0.9)}),
    ("semantic_expansion", "contradicted", {"effective_rank": RISE, f"{FISHER}_corrected": FALL}),
    ("probe_rises_late", "contradicted", {PROBE: over_blocks(2, 0.1, 3, 0.5, 10, 0.5, 12, 0.65)}),
    ("centroids_settle", "contradicted", {DISTANCE: over_time(0, 3, 0.2, 5.4)}),
    ("centroids_settle", "contradicted", {DISTANCE: over_time(0, 4.8, 0.05, 3.7, 1, 9)}),
    ("semantic_expansion", "supported", {"effective_rank": over_time(0, 1, 1, 9)}),
    ("semantic_expansion", "contradicted", {"effective_rank": RISE, "within_effective_rank": RISE}),
    ("semantic_expansion", "contradicted", {"effective_rank": FALL}),
    ("manifold_expansion", "supported", {"intrinsic_dimension": RISE, PROBE: RISE}),
    ("manifold_expansion", "contradicted", {"intrinsic_dimension": FALL, PROBE: RISE}),
    ("manifold_expansion", "contradicted", {"intrinsic_dimension": RISE, PROBE: FALL}),
    ("rank_peaks", "contradicted", {RANK: over_time(0, 6, 0.25, 7, 0.6, 9, 1, 6)}),
    ("rank_peaks", "contradicted", {RANK: over_time(0, 8, 1, 6)}),
    ("probe_rises_late", "contradicted", {PROBE: over_blocks(1, 0.1, 6, 0.6)}),
    ("probe_rises_late", "contradicted", {PROBE: over_blocks(1, 0.1, 10, 0.3, 12, 0.7, 13, 0.5)}),
    ("fisher_jumps", "contradicted", {FISHER: over_blocks(0, 0.1, 12, 1.6)}),
    ("transition_zone", "supported", {FISHER: JUMP, "cka": dip_at(4)}),
    ("transition_zone", "contradicted", {FISHER: JUMP, "cka": dip_at(8)}),
    ("transition_zone", "contradicted", {FISHER: over_blocks(1, 0.3, 2, 2), "cka": dip_at(4)}),
    (
        "transition_zone",
        "supported",
        {FISHER: JUMP, "cka": over_blocks(3, 1, 4, 0.7, 5, 1, 11, 1, 12, 0.2)},
    ),
]


@pytest.mark.parametrize(("claim", "verdict", "shapes"), CASES)
def test_a_rule_finds_the_planted_verdict(claim, verdict, shapes):
    found = claims(planted(shapes))[claim]
    assert found["verdict"] == verdict, found["sentence"]
    assert found["effect"]["low"] <= found["effect"]["value"] <= found["effect"]["high"]


@pytest.mark.parametrize(("spread", "verdict"), [(0.3, "supported"), (0.0, "contradicted")])
def test_classes_differ_only_beyond_their_noise(spread, verdict):
    found = claims(planted({}, spread=spread, noise=0.03))["classes_differ"]
    assert found["verdict"] == verdict
    assert found["effect"]["low"] <= spread <= found["effect"]["high"]


def test_wide_errors_do_not_rule_out_that_classes_differ():
    view = planted({}, spread=0.3)
    view.results.classes["high"] *= 20
    assert claims(view)["classes_differ"]["verdict"] == "inconclusive"


def test_turning_points_are_found_where_they_were_planted():
    dip = over_time(0, 2, 0.4, 1, 1, 3)
    shapes = {
        "fisher_ratio_corrected": lambda done, block: dip(done, block) * JUMP(done, block),
        "local_participation_ratio": over_time(0, 6, 0.15, 8, 1, 6),
        "cka": dip_at(5),
    }
    found = find(planted(shapes, noise=0.001).results)["turning_points"]
    points = {name: point["at"] for name, point in found.items()}
    assert (points["fisher_minimum"], points["rank_peak"]) == (40, 15)
    assert (points["geometry_changes"], points["classes_separate"]) == ("block_05", "block_12")


def test_the_step_from_the_embedding_counts_for_no_rule():
    shapes = {
        "fisher_ratio_corrected": over_blocks(0, 0, 1, 5, 6, 5, 7, 6),
        "cka": over_blocks(1, 0.1, 2, 0.95, 3, 0.6, 4, 0.95),
    }
    points = find(planted(shapes).results)["turning_points"]
    assert points["classes_separate"]["at"] == "block_07"
    assert points["geometry_changes"]["at"] == "block_03"


def test_the_growth_in_rank_is_split_between_and_within_classes():
    shapes = {
        "effective_rank": over_time(0, 5, 1, 25),
        "within_effective_rank": over_time(0, 5, 1, 10),
    }
    assert claims(planted(shapes))["semantic_expansion"]["between_share"] == pytest.approx(
        0.75, abs=0.01
    )


def test_a_finding_shows_both_estimators_where_they_differ():
    found = claims(planted(papers_curve("rank_peaks") | {"local_participation_ratio": RISE}))
    rank = found["rank_peaks"]
    assert (rank["verdict"], rank["corrected"]["verdict"]) == ("supported", "contradicted")
    assert rank["corrected"]["sentence"] in rank["sentence"]


def test_a_sentence_calls_a_rise_a_rise():
    found = claims(planted({FISHER: over_time(0.01, 1, 0.25, 2.14, 0.75, 2.14, 1, 3)}, noise=1e-4))
    assert "It rises by 1.14 (1.14 to 1.14) to mid-training." in found["fisher_dips"]["sentence"]
    assert "-" not in found["fisher_dips"]["sentence"].replace("mid-", "")


def with_meta(view, **changes):
    return View(replace(view.results, manifest=view.manifest.replace(**changes)))


def every(view, count):
    return with_meta(view, checkpoints=view.manifest.checkpoints[::count])


def recipe(weight_decay):
    return {"train": {"lr": 0.2, "min_lr": 0, "weight_decay": weight_decay}}


AGAINST = {PROBE: FALL, FISHER: over_blocks(0, 0.1, 12, 1.6)}
CANNOT_SPEAK = {
    "too short, with 12 epochs": lambda: planted(AGAINST, epochs=12),
    "too short, with 2 checkpoints": lambda: planted(AGAINST, epochs=2),
    "sums to 0.5 against 10": lambda: planted(AGAINST, params=recipe(0.05)),
    "too short, with 100 steps": lambda: with_meta(planted(AGAINST), time_label="Step"),
    "pretrained": lambda: planted(AGAINST, params={"model": {"pretrained": True}}),
    "model was pretrained": lambda: planted(AGAINST, params={"model": {"weights": "pretrained"}}),
    "one checkpoint": lambda: planted(AGAINST, epochs=0),
    "shuffled labels": lambda: planted(AGAINST, params={"data": {"label_noise": 1.0}}),
}


@pytest.mark.parametrize("reason", CANNOT_SPEAK)
def test_a_run_that_could_not_have_shown_an_effect_contradicts_nothing(reason):
    found = claims(CANNOT_SPEAK[reason]())
    assert {claim["verdict"] for claim in found.values()} == {"untested"}
    assert reason in found["probe_rises"]["reason"]
    assert reason in found["probe_rises"]["sentence"]


def test_enough_decay_stands_in_for_the_papers_steps():
    found = claims(planted(AGAINST, params=recipe(1.0)))
    assert found["probe_rises"]["verdict"] == found["fisher_jumps"]["verdict"] == "contradicted"


def test_a_shallow_run_speaks_only_to_the_claims_about_training():
    found = claims(planted(AGAINST, depth=6))
    assert found["probe_rises"]["verdict"] == "contradicted"
    assert {c["verdict"] for c in found.values() if c["question"] == "RQ4"} == {"untested"}
    assert "too shallow" in found["fisher_jumps"]["reason"]


def test_checkpoints_that_skip_the_dip_do_not_contradict_it():
    found = claims(every(planted(papers_curve("centroids_settle")), 10))["centroids_settle"]
    assert found["verdict"] == "untested"
    assert "as early as the paper's dip" in found["reason"]


def test_a_short_run_can_still_show_an_effect():
    assert claims(planted({PROBE: RISE}, epochs=12))["probe_rises"]["verdict"] == "supported"


def test_a_trifling_change_is_no_transition():
    shapes = {FISHER: JUMP, "cka": lambda done, block: np.where(block == 4, 0.999, 0.9999)}
    assert claims(planted(shapes, noise=1e-5))["transition_zone"]["verdict"] == "untested"


def test_flat_noise_supports_almost_nothing():
    runs = [claims(planted({}, epochs=50, noise=0.1, seed=seed)) for seed in range(60)]
    shares = {
        name: np.mean([run[name]["verdict"] == "supported" for run in runs]) for name in runs[0]
    }
    assert max(shares.values()) <= 0.07, shares
