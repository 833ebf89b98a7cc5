"""Inputs on which a confident answer would be wrong."""

import runpy

import numpy as np
import pytest
from scipy.stats import binom, binomtest
from support import ROOT, blobs, command

import tgo
from tgo.geometry.intervals import accuracy_interval
from tgo.publish.quantity import Quantity
from tgo.publish.ranking import _bound_lead

SIMULATIONS = runpy.run_path(str(ROOT / "benchmarks/answer_errors.py"))
get_answers, draw_layers = SIMULATIONS["get_answers"], SIMULATIONS["draw_layers"]
PROBE = {"metrics": ["probe_accuracy"]}


@pytest.mark.parametrize(
    "name",
    [
        "Noise, 12 layers",
        "2 × 60, weak",
        "4 × 20 groups of 6",
        "4 × 300, 5% flipped",
        "6 layers, 100 images",
        "Two equally good backbones",
    ],
)
def test_answers_are_seldom_wrong(name):
    run_count = 30
    rates = SIMULATIONS["compute_error_rates"](run_count, [name], worker_count=1)
    assert rates.max() * run_count <= binom.ppf(0.98, run_count, 0.05), rates


@pytest.mark.parametrize("hit_count", [0, 7, 20])
def test_accuracy_interval_of_one_class_is_wilsons(hit_count):
    expected = binomtest(hit_count, 20).proportion_ci(method="wilson")
    # The interval takes the variance of 21 predictions as that of 20.
    actual = accuracy_interval(np.array([hit_count * 21 / 20]), np.array([21]), np.ones(1), 1)
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("class_sizes", [(990, 10), (2,) * 30, (1, 1, 1, 3, 40, 500)])
def test_an_error_never_raises_a_bound(class_sizes):
    tested, weights = np.array(class_sizes), np.full(len(class_sizes), 1 / len(class_sizes))
    hits = tested.copy()
    bounds = [accuracy_interval(hits, tested, weights, 1.4)]
    for class_index in np.random.default_rng(0).permutation(np.repeat(range(len(hits)), tested)):
        hits[class_index] -= 1
        bounds.append(accuracy_interval(hits, tested, weights, 1.4))
    assert np.diff(bounds, axis=0).max() <= 1e-9
    assert (bounds[0][1], bounds[-1][0]) == (1, 0)
    assert bounds[0][0] > 0.6


def test_wrong_labels_on_weak_features_get_bounds_and_no_estimate():
    features, labels = blobs((1000, 1000), 8, separation=0.4)
    flip_mask = np.arange(2000) % 5 == 0
    answer = get_answers(tgo.observe(features, labels ^ flip_mask, **PROBE))["wrong_labels"]
    assert answer["value"] is None
    low, high = (int(word) for word in answer["sentence"].split() if word.isdecimal())
    assert low <= 400 <= high


def test_labels_that_cannot_be_judged_have_no_doubt():
    features, labels = blobs((90, 10), separation=0)
    observation = tgo.observe(features, labels, **PROBE)
    assert "cannot be judged" in get_answers(observation)["wrong_labels"]["sentence"]
    assert observation.images.label_doubt.isna().all()
    assert not observation.images.suspect.any()


def test_numeric_labels_with_neighboring_errors_are_a_quantity():
    rng = np.random.default_rng(0)
    ages = rng.integers(18, 80, 400)
    features = rng.standard_normal((400, 16)) + ages[:, None] / 20 * rng.standard_normal(16)
    observation = tgo.observe(features, ages, **PROBE)
    assert "look like a quantity" in observation.findings["answers"][0]["sentence"]
    assert not observation.images.suspect.any()


@pytest.mark.parametrize("separation", [0.4, 2])
def test_many_small_numbered_classes_are_no_quantity(separation):
    features, labels = blobs((6,) * 60, 32, separation)
    observation = tgo.observe(features, 18 + labels, **PROBE)
    assert observation.findings["answers"][0]["id"] == "best_layer"


@pytest.mark.parametrize(("sample_count", "expected"), [(80, None), (6000, "block_02")])
def test_earliest_layer_needs_enough_images(sample_count, expected):
    rng, labels = np.random.default_rng(1), np.arange(sample_count) % 2
    noise = rng.standard_normal((sample_count, 8))
    layers = draw_layers(rng, labels, noise, [0.5, 2.2, 2.35])
    answer = get_answers(tgo.observe(layers, labels, **PROBE))["earliest_layer"]
    assert answer["at"] == expected
    assert ("too few images" in answer["sentence"]) == (expected is None)


def test_without_labels_nothing_wins(tmp_path):
    features, _ = blobs(separation=3)
    noise = np.random.default_rng(0).standard_normal((120, 40))
    assert get_answers(tgo.observe({"a": features, "b": noise}))["best_layer"]["at"] is None
    tgo.observe(features).save(tmp_path / "real")
    tgo.observe(noise).save(tmp_path / "noise")
    output = command("compare", tmp_path / "real", tmp_path / "noise", "--out", tmp_path / "out")
    assert output.startswith("There is no verdict: RankMe rises with noise")


def test_a_lead_is_found_however_many_layers_tie():
    """At z = 3, a correction for all 144 pairs of layers would miss it."""
    variance = 0.01**2 / 2
    layers, others = ([Quantity(value, variance) for _ in range(12)] for value in (0.83, 0.8))
    assert 0 < _bound_lead(layers, others, 0.975) < 0.03 - 1.96 * 0.01
