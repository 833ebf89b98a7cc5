"""Pooling seeds, and telling differences from the noise of seeds and of images."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import planted
from scipy import stats
from support import blobs, command

import tgo
from tgo.compare.differences import difference
from tgo.publish.quantity import Quantity

pytestmark = pytest.mark.usefixtures("elsewhere")


def trained(depth, seed, probe=0.5, noise_seed=None, noise=0.005):
    params = {"model": {"name": "vit", "depth": depth}, "train": {"seed": seed}}
    shapes = {"probe_accuracy": lambda done, block: probe}
    view = planted(shapes, 4, depth, noise, seed=noise_seed or 10 * depth + seed, params=params)
    view.results.write(folder := Path(f"{depth}-{seed}-{noise_seed}"))
    return folder


def backbone(name, layers, labels, **options):
    results = tgo.observe(layers, labels, **options).results
    params = results.manifest.params | {"model": {"name": name}}
    replace(results, manifest=results.manifest.replace(params=params)).write(
        folder := Path(f"out-{name}")
    )
    return folder


def compared(*runs):
    output = command("compare", *runs)
    return output, pd.read_csv("comparison/compare_differences.csv")


def test_three_groups_with_unequal_seeds_are_pooled_and_their_depths_aligned():
    runs = [
        trained(d, s, probe)
        for d, n, probe in ((2, 3, 0.2), (6, 2, 0.6), (4, 1, 0.2))
        for s in range(n)
    ]
    output, changes = compared(*runs, runs[0])
    assert "model.depth=6 (2 seeds) is better than model.depth=2 (3 seeds)." in output
    assert "model.depth=4 cannot be told from model.depth=2" in output
    assert changes.query("metric == 'probe_accuracy'").difference.tolist() == pytest.approx(
        [0.4, 0], abs=0.02
    )

    curves = pd.read_csv("comparison/compare_curves.csv")
    assert curves.groupby("group", sort=False).seeds.max().tolist() == [3, 2, 1]
    assert set(curves[curves.depth == 0.5].layer) == {"block_01", "block_02", "block_03"}
    finals = "metric == 'fisher_ratio' and epoch == 4 and layer == 'final'"
    seeds = [pd.read_csv(f"{run}/geometry.csv").query(finals).value.item() for run in runs[:3]]
    row = curves.query(finals).iloc[0]
    assert (row.low, row.high) == pytest.approx(stats.ttest_1samp(seeds, 0).confidence_interval())


def test_a_band_over_two_seeds_stays_within_what_the_metric_can_be():
    compared(*(trained(depth, seed, noise=0.1) for depth in (2, 3) for seed in (0, 1)))
    probe = pd.read_csv("comparison/compare_curves.csv").query("metric == 'probe_accuracy'")
    assert (probe.low.min(), probe.high.max()) == (0, 1)


def test_with_one_seed_each_the_answer_says_so():
    output, changes = compared(trained(2, 0), trained(2, 0, probe=0.7, noise_seed=7))
    assert "scores better in this one run" in output
    assert "With one seed each" in output
    assert changes.exceeds_noise.isna().all()


def test_backbones_are_paired_over_images_at_their_best_and_last_layers():
    points, labels = blobs((150,) * 4, separation=0.45)
    blurred = points + 0.35 * np.random.default_rng(1).standard_normal(points.shape)
    order, ids = np.random.default_rng(2).permutation(600), np.arange(600)
    first = backbone("plain", {"a": blurred[:, :3], "final": blurred}, labels, ids=ids)
    second = backbone(
        "other", {"a": 10 * points[order], "final": np.ones((600, 2))}, labels[order], ids=order
    )
    output, changes = compared(first, second)
    assert output.startswith(
        "other is better than plain. Probe accuracy, best layer (a against final)"
    )
    assert "other images" not in output
    rows = changes.set_index("metric")
    alone = tgo.load(first).ranking.iloc[0]
    assert rows.high.best_probe_accuracy - rows.low.best_probe_accuracy < 1.1 * (
        alone.high - alone.low
    )
    assert (rows.layer.probe_accuracy, rows.note.probe_accuracy) == (
        "final",
        "undefined in a run, at this layer",
    )
    assert np.isnan(rows.value.centroid_distance)
    assert "scale" in rows.note.centroid_distance


def test_other_images_protocols_and_classes_are_named():
    points, labels = blobs((60,) * 4)
    first = backbone("a", points[:120], labels[:120])
    others = backbone("b", points[120:], labels[120:], ids=range(120, 240))
    output, _ = compared(
        first,
        others,
        backbone("c", points[:120], labels[:120], protocol="paper"),
        backbone("d", points, labels % 2),
    )
    lines = output.splitlines()
    assert "measured on other images" in lines[0]
    assert "They differ in measure.protocol" in lines[1]
    assert lines[2] == "d cannot be compared with a: the runs have other classes."


def test_the_difference_between_seeds_has_welchs_interval():
    a, b = np.array([1.0, 1.2, 0.9]), np.array([2.0, 2.9, 1.7, 2.2])
    for other, test in (
        (b, stats.ttest_ind(b, a, equal_var=False)),
        (b[:1], stats.ttest_ind(b[:1], a)),
    ):
        found = difference(
            *([Quantity(value, 0) for value in side] for side in (a, other)), True, True
        )
        assert (found.low, found.high) == pytest.approx(test.confidence_interval())


def test_an_unknown_run_is_named(baseline, tmp_path, monkeypatch):
    for folder in (tmp_path, baseline.path):
        monkeypatch.chdir(folder)
        assert "nowhere is neither a folder" in command("compare", "nowhere", "HEAD", code=1)


def test_each_set_and_labelling_gets_its_verdict_whatever_their_order():
    points, labels = blobs(separation=2)
    other, site = blobs(separation=2, seed=1)[0], np.arange(120) % 2
    shifted = points + 0.3 * other
    runs = []
    for name, far, order in (("a", shifted, 1), ("b", other, -1)):
        both = dict([("kind", labels), ("site", site)][::order])
        sets = {"OOD": (far, both)}
        runs.append(backbone(name, points, both, sets=sets, metrics=["probe_accuracy"]))
    output, changes = compared(*runs)
    assert "Set held_out, labelling kind: b cannot be told from a" in output
    assert "Set OOD, labelling kind: b is worse than a" in output
    assert len(changes.groupby(["set", "labelling"])) == 4


def test_runs_with_other_metrics_are_judged_by_one_that_they_share():
    points, labels = blobs(separation=2)
    first = backbone("a", points, labels)
    output, _ = compared(
        first, backbone("b", points + blobs(seed=1)[0] * 3, labels, metrics=["fisher_ratio"])
    )
    assert "b scores worse, as measured, than a" in output


def test_row_numbers_do_not_make_two_sets_of_images_the_same():
    runs = [backbone(str(seed), *blobs(seed=seed), metrics=["probe_accuracy"]) for seed in (0, 1)]
    assert "measured on other images" in compared(*runs)[0]


def test_picking_the_best_layer_does_not_widen_the_seeds_margin():
    sides = [[Quantity(value, 0) for value in side] for side in ([0.82], [0.845, 0.853])]
    picked = [[quantity.among(8) for quantity in side] for side in sides]
    assert difference(*picked, True, True).low == pytest.approx(difference(*sides, True, True).low)
