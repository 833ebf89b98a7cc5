"""The row per image, the ranking of layers, the plain answers, and other labels and sets."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score, confusion_matrix
from support import blobs, command, get_answers, values

import tgo

PROBE = {"metrics": ["probe_accuracy"]}


def test_the_rows_per_image_agree_with_the_metrics_and_survive_saving(tmp_path):
    points, labels = blobs(separation=0.5)
    points[17] += 9
    ids, names = [f"={n}.jpg" for n in range(120)], np.array(["a", "b", "NA", "007"])[labels]
    seen = tgo.observe({"noise": blobs(seed=5)[0], "good": points}, names, ids=ids)
    images = seen.images
    assert (images.id.tolist(), images.label.tolist()) == (ids, names.tolist())
    right = images.predicted == images.label
    assert right.mean() == pytest.approx(values(seen).probe_accuracy)
    assert ((images.margin > 0) == right).all()
    assert (images.learned_layer.notna() == right).all()
    assert images.outlier.idxmax() == 17

    counts = confusion_matrix(images.label, images.predicted)
    assert seen.confusions["count"].tolist()[0] == (counts - np.diag(counts.diagonal())).max()
    seen.save(tmp_path)
    pd.testing.assert_frame_equal(tgo.load(tmp_path).images, images, check_dtype=False)


@pytest.mark.parametrize("classes", [2, 20])
def test_wrong_labels_are_doubted_and_clean_ones_are_not(classes):
    points, labels = blobs((1200 // classes,) * classes, 32, separation=0.9 if classes > 2 else 0.7)
    assert tgo.observe(points, labels, **PROBE).images.suspect.mean() < 0.01
    noise = np.random.default_rng(1).standard_normal(points.shape)
    assert tgo.observe(noise, labels, **PROBE).images.suspect.mean() < 0.02
    changed = np.arange(1200) % 10 == 0
    shift = np.random.default_rng(0).integers(1, classes, 1200)
    seen = tgo.observe(points, np.where(changed, (labels + shift) % classes, labels), **PROBE)
    assert average_precision_score(changed, seen.images.label_doubt) > 0.9
    assert get_answers(seen)["wrong_labels"]["value"] == pytest.approx(120, abs=25)


@pytest.mark.parametrize("counts", [(12, 12, 12), (50, 50), (300, 300)])
@pytest.mark.parametrize("wrong", [0, 1, 2])
def test_a_few_wrong_labels_among_distinct_classes_are_found(counts, wrong):
    mistakes = 0
    for seed in range(20, 30):
        points, labels = blobs(counts, 64, separation=2, seed=seed)
        changed = np.arange(len(labels)) < wrong
        seen = tgo.observe(points, (labels + changed) % len(counts), **PROBE)
        mistakes += (seen.images.suspect != changed).sum()
    assert mistakes <= wrong


def test_when_an_image_was_learned_and_forgotten():
    points, labels = blobs(separation=5)
    model, batch = torch.nn.Sequential(torch.nn.Linear(12, 12)), torch.tensor(points).float()
    recorder = tgo.Recorder(model, [(batch, torch.tensor(labels))], ["0"], **PROBE)
    other = np.flatnonzero(labels != labels[0])[0]
    for epoch, astray in enumerate([False, True, False, True, False, False]):

        def swap(_module, _inputs, output, astray=astray):
            if astray and len(output) == 120:
                output[0] = output[other] * 1.1

        with model[0].register_forward_hook(swap):
            recorder.record(10 * epoch)
    images = recorder.finish().images
    assert images.loc[0, ["learned_epoch", "forgotten"]].tolist() == [40, 2]
    assert images.loc[1, ["learned_epoch", "forgotten"]].tolist() == [0, 0]


def twin_layers(seed, advantage, layers=2, sample_count=600):
    """They share most of their noise, as neighbouring layers do."""
    rng, labels = np.random.default_rng(seed), np.arange(sample_count) % 4
    signal, shared = np.eye(4, 12)[labels] * 1.6, rng.standard_normal((sample_count, 12))
    own = 0.25 * rng.standard_normal((layers, sample_count, 12))
    return {f"l{n}": signal * (1 + advantage * n) + shared + own[n] for n in range(layers)}, labels


@pytest.mark.parametrize("layers", [2, 6])
def test_equally_good_layers_are_seldom_parted(layers):
    parted = [
        tgo.observe(*twin_layers(s, 0, layers), **PROBE).ranking.gap_low.max() > 0
        for s in range(100)
    ]
    assert np.mean(parted) <= 0.05


def test_a_small_gap_is_found_that_separate_intervals_miss():
    rankings = [tgo.observe(*twin_layers(seed, 0.15), **PROBE).ranking for seed in range(30)]
    assert np.mean([r.gap_low[1] > 0 and r.layer[0] == "l1" for r in rankings]) > 0.6
    assert np.mean([r.high[1] < r.low[0] for r in rankings]) < 0.2


def test_a_paired_error_matches_the_spread_over_draws():
    rankings = [
        tgo.observe(*twin_layers(s, 0.3), metrics=["fisher_ratio"]).ranking for s in range(150)
    ]
    gaps = pd.concat(rankings).loc[1]
    assert ((gaps.gap_high - gaps.gap) / 1.96).mean() == pytest.approx(gaps.gap.std(), rel=0.2)


def test_the_answers_name_the_best_layer_and_the_earliest_as_good():
    layers, labels = twin_layers(0, 0.01, 3, 3000)
    seen = tgo.observe(
        {"poor": layers["l0"][:, 4:], **layers, "fading": layers["l0"][:, 2:]}, labels
    )
    found = get_answers(seen)
    assert found["best_layer"]["at"] == seen.ranking.layer[0]
    assert found["best_layer"]["value"] == pytest.approx(seen.ranking.value[0], abs=1e-4)
    assert found["earliest_layer"]["at"] == "l0"
    assert found["hardest_classes"]["at"] in ("0", "1")  # the last layer has lost their axes
    assert str(seen).startswith(found["best_layer"]["sentence"])


@pytest.mark.parametrize(
    ("strengths", "when", "verdict"),
    [
        ([0, 0.2, 1, 1, 1], 2, "made no clear difference"),
        ([0, 0.1, 0.2, 0.4, 1], 4, "still helped"),
        ([0, 1, 1, 0.6, 0.4], 1, "did harm"),
    ],
)
def test_the_answers_say_when_classes_separated_and_whether_training_still_helped(
    strengths, when, verdict
):
    labels = torch.arange(600) % 4
    batch = torch.cat(
        [2 * torch.eye(4)[labels], torch.randn(600, 4, generator=torch.Generator().manual_seed(0))],
        1,
    )
    model = torch.nn.Sequential(torch.nn.Linear(8, 4, bias=False).requires_grad_(False))
    recorder = tgo.Recorder(model, [(batch, labels)], ["0"], **PROBE)
    for strength in strengths:
        model[0].weight[:] = torch.cat([strength * torch.eye(4), torch.eye(4)], 1)
        recorder.record()
    found = get_answers(recorder.finish())
    assert found["separated"]["at"] == when
    assert verdict in found["more_training"]["sentence"]


@pytest.mark.parametrize("metric", ["probe_accuracy", "centroid_accuracy", "knn_accuracy"])
def test_noise_in_uneven_classes_is_at_chance_and_says_that_it_is_balanced(metric):
    labels = np.repeat([0, 1], [300, 12])
    draws = (np.random.default_rng(seed).standard_normal((312, 40)) for seed in range(40))
    rows = pd.concat(tgo.observe(points, labels, metrics=[metric]).table for points in draws)
    assert rows.value.mean() == pytest.approx(0.5, abs=0.04)
    assert ((rows.low <= rows.chance) & (rows.chance <= rows.high)).mean() >= 0.9
    assert rows.note.str.contains("balanced").all()


@pytest.mark.parametrize("probe", ["ridge", "logistic"])
def test_a_rare_class_is_found_about_as_often_as_by_its_centroid(probe):
    labels, points = (
        np.repeat([0, 1], [400, 40]),
        np.random.default_rng(0).standard_normal((440, 24)),
    )
    points[labels == 1] += 0.5
    found = (
        tgo.observe(points, labels, probe=probe)
        .classes.query("`class` == '1'")
        .set_index("metric")
        .value
    )
    assert found.probe_accuracy >= found.centroid_accuracy - 0.15 >= 0.6


def test_several_labellings_are_each_measured_as_if_alone(tmp_path):
    (deep, kind), (shallow, site) = blobs(), blobs((60, 60), seed=3)
    layers = {"early": shallow, "late": deep}
    tgo.observe(layers, {"kind": kind, "site": site}).save(tmp_path)
    seen = tgo.load(tmp_path)
    assert seen.ranking.groupby("labelling").layer.first().to_dict() == {
        "kind": "late",
        "site": "early",
    }
    alone = tgo.observe(layers, site)
    assert "labelling" not in alone.table
    assert values(seen.select(labelling="site")).to_dict() == pytest.approx(values(alone).to_dict())
    assert seen.select(labelling="site").matrix("centroid_distance").shape == (2, 2)


def test_without_labels_all_that_needs_none_is_measured(tmp_path):
    points, labels = blobs()
    seen, labelled = (
        tgo.observe({"a": np.tanh(points), "b": points}),
        values(tgo.observe(points, labels)),
    )
    assert {"rankme", "cka", "intrinsic_dimension"} <= set(values(seen).index)
    assert values(seen).drop(["cka", "svcca", "neighborhood_overlap"]).isin(labelled).all()
    assert seen.images.outlier.notna().all()
    assert seen.ranking.metric[0] == "rankme"
    seen.save(tmp_path)
    with pytest.raises(tgo.TgoError, match="no labels, which fisher_ratio"):
        tgo.observe(points, metrics=["fisher_ratio"])


def test_a_probe_is_fitted_on_one_set_and_tested_on_the_others():
    points, labels = blobs((90,) * 4, separation=2)
    train, main, shifted = ((points[n::3], labels[n::3]) for n in range(3))
    shifted = (-shifted[0][shifted[1] > 0], shifted[1][shifted[1] > 0])
    seen = tgo.observe(*main, sets={"train": train, "shifted": shifted})
    table = seen.table.set_index(["set", "metric"]).value
    assert (
        table["held_out", "probe_accuracy"]
        == values(tgo.observe(*main, train=train)).probe_accuracy
    )
    assert table["train", "probe_accuracy"] == values(tgo.observe(*train)).probe_accuracy
    assert table["shifted", "probe_accuracy"] < 0.1 < 0.9 < table["shifted", "centroid_accuracy"]
    assert set(seen.select("shifted").classes["class"]) == {"1", "2", "3"}


def test_a_loader_may_have_several_labellings_or_none_and_come_with_other_sets():
    points, labels = (torch.tensor(array) for array in blobs())
    model, x = torch.nn.Sequential(torch.nn.Linear(12, 6)), points.float()
    both = {"kind": labels, "odd": labels % 2}
    seen = tgo.observe_model(model, [(x, both)], ["0"], sets={"far": [(x + 50, both)]})
    assert len(seen.ranking.groupby(["set", "labelling"])) == 4
    assert tgo.observe_model(model, [x], ["0"]).ranking.metric.item() == "rankme"


def test_a_large_class_is_not_doubted_for_overlapping_a_small_one():
    points, labels = blobs((950, 50), 16, separation=0.25)
    assert tgo.observe(points, labels, **PROBE).images.suspect.sum() < 10


def test_labels_that_are_wrong_in_a_pattern_are_counted():
    points, labels = blobs((100,) * 4, 16, separation=3)
    moved = np.arange(400) % 5 == 0
    seen = tgo.observe(points, np.where(moved, (labels + 1) % 4, labels), **PROBE)
    assert (seen.images.suspect != moved).sum() < 5


def test_a_layer_without_signal_judges_no_labels():
    points, labels = blobs(separation=3)
    found = get_answers(tgo.observe({"good": points, "noise": blobs(seed=5)[0]}, labels, **PROBE))
    assert found["wrong_labels"]["value"] is None
    assert found["hardest_classes"]["sentence"].startswith("In noise,")


def test_a_probes_chance_counts_the_classes_that_a_set_lacks():
    points, labels = blobs()
    few = (blobs(seed=5)[0][labels < 2], labels[labels < 2])
    seen = tgo.observe(points, labels, sets={"OOD": few}, **PROBE)
    assert seen.select("OOD").table.chance.item() == 0.25
    assert "Set OOD:" in repr(seen)


def test_a_fall_is_told_as_one_and_an_unknown_start_contradicts_nothing(tmp_path):
    points, labels = blobs(separation=2)
    model, batch = torch.nn.Sequential(torch.nn.Linear(12, 12)), torch.tensor(points).float()
    verdicts = {}
    for known in (False, True):
        loader = [(batch, torch.tensor(labels))]
        out = tmp_path / str(known)
        recorder = tgo.Recorder(model, loader, ["0"], out=out, from_scratch=known, **PROBE)
        for rank, epoch in zip((12, 12, 6, 3, 1), (1, 10, 20, 40, 60), strict=True):
            model[0].weight.data = torch.diag((torch.arange(12) >= 12 - rank).float())
            recorder.record(epoch)
        seen = recorder.finish()
        verdicts[known] = seen.findings["claims"][0]["verdict"]
    assert verdicts == {False: "untested", True: "contradicted"}
    assert "drew together" in get_answers(seen)["separated"]["sentence"]
    assert "It lost 0." in get_answers(seen)["separated"]["sentence"]

    options = ("--metric", "probe_accuracy", "--figures", "none", "--out", tmp_path / "later")
    command("observe", tmp_path / "False/features.zarr", "--from-scratch", *options)
    assert tgo.load(tmp_path / "later").findings["claims"][0]["verdict"] == "contradicted"
