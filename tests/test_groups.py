"""Samples that share a source are held out together, and undeclared groups are found."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import NearestCentroid
from support import blobs, get_answers, values

import tgo
from tgo.geometry.sample import Sample
from tgo.geometry.space import Space

ACCURACIES = ["probe_accuracy", "knn_accuracy", "centroid_accuracy"]


def make_clips(clip_count=36, frame_count=10, seed=0, drift=False):
    """Return features, labels and clip indices. The labels are random by clip."""
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((clip_count, frame_count, 96))
    frames = 0.15 * noise.cumsum(axis=1) if drift else 0.7 * noise
    features = (rng.standard_normal((clip_count, 1, 96)) + frames).reshape(-1, 96)
    clips = np.repeat(np.arange(clip_count), frame_count)
    return features, clips % 3, clips


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_groups_whole_and_test_only_fitted_classes(seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.geometric(0.4, 80), rng.integers(0, 14, 80)
    sample = Sample(labels, seed, group_ids=groups)
    for fitted, tested in [*sample.folds, sample.single_split]:
        assert not set(groups[fitted]) & set(groups[tested])
        assert set(labels[tested]) <= set(labels[fitted])
    tested = np.concatenate([tested for _, tested in sample.folds])
    assert len(set(tested)) == len(tested) > 60


@pytest.mark.parametrize("frame_count", [7, 650])
def test_neighbors_exclude_the_own_group(frame_count):
    features, _, clips = make_clips(1300 // frame_count, frame_count)
    graphs = Space(features).find_graphs(clips)
    for graph, metric, k in zip(graphs, ("euclidean", "cosine"), (30, 20), strict=True):
        distances = np.where(clips[:, None] == clips, np.inf, cdist(features, features, metric))
        np.testing.assert_array_equal(np.sort(graph.found), np.sort(distances.argsort()[:, :k]))


def test_centroid_accuracy_equals_scikit_learns_on_the_same_folds():
    features, labels = blobs(separation=0.4)
    groups = np.arange(len(labels)) // 4
    observation = tgo.observe(features, labels, groups=groups, metrics=["centroid_accuracy"])
    names = np.unique(groups.astype(str), return_inverse=True)[1]
    folds = PredefinedSplit(Sample(labels, group_ids=names).fold_indices)
    predictions = cross_val_predict(NearestCentroid(), features, labels, cv=folds)
    assert observation.table.value.item() == pytest.approx((predictions == labels).mean())


@pytest.mark.parametrize("protocol", ["default", "paper"])
def test_random_labels_by_group_are_at_chance(protocol):
    metrics = [*ACCURACIES, "neighborhood_purity", "fisher_ratio", "fisher_ratio_corrected"]
    tables = []
    for seed in range(20):
        features, labels, clips = make_clips(seed=seed)
        options = {"groups": clips, "metrics": metrics, "protocol": protocol}
        tables.append(tgo.observe(features, labels, **options).table)
    table = pd.concat(tables)
    assert ((table.low <= table.chance) & (table.chance <= table.high)).mean() >= 0.92
    means = table.groupby("metric")[["value", "chance"]].mean()
    np.testing.assert_allclose(means.value, means.chance, rtol=0.15, atol=0.003)


def test_groups_of_one_sample_change_nothing():
    features, labels = blobs()
    expected = tgo.observe(features, labels).table
    for groups in (np.arange(120), [None] * 120):
        pd.testing.assert_frame_equal(tgo.observe(features, labels, groups=groups).table, expected)


def test_repeating_samples_does_not_narrow_intervals():
    features, labels = blobs((40,) * 3, separation=0.5)
    rng = np.random.default_rng(0)
    layers = {"a": features, "b": features + 0.3 * rng.standard_normal(features.shape)}
    rows = np.repeat(np.arange(120), 6)
    repeated = {name: x[rows] + 0.1 * rng.standard_normal((720, 12)) for name, x in layers.items()}
    metrics = ["fisher_ratio_corrected", "probe_accuracy", "effective_rank", "update_size"]
    grouped = tgo.observe(repeated, labels[rows], groups=rows, metrics=metrics)
    plain = tgo.observe(layers, labels, metrics=metrics)
    widths = [(o.table.high - o.table.low).dropna() for o in (grouped, plain)]
    np.testing.assert_allclose(*widths, rtol=0.25)
    gaps = [o.rank("fisher_ratio_corrected").eval("gap_high - gap")[1] for o in (grouped, plain)]
    assert gaps[0] > 0.8 * gaps[1]


def test_intervals_that_assume_independence_are_null_with_a_reason():
    features, labels, clips = make_clips()
    observation = tgo.observe(features, labels, groups=clips)
    table = observation.table.set_index("metric")
    rows = table.loc[["local_pca_rank", "local_id", "intrinsic_dimension"]]
    assert rows.value.notna().all()
    assert rows.low.isna().all()
    assert rows.note.str.contains("grouped").all()
    assert observation.classes.query("metric == 'local_id'").low.isna().all()


def test_one_group_per_class_cannot_be_tested():
    features, labels = blobs()
    table = tgo.observe(features, labels, groups=labels).table.set_index("metric")
    assert table.loc[ACCURACIES].note.str.contains("two or more groups").all()
    assert table.loc[["fisher_ratio", "effective_rank"]].low.isna().all()


def test_probe_is_not_fitted_on_the_tested_groups_of_another_set():
    features, labels, clips = make_clips(60)
    main, other = ((features[i::2], labels[i::2], None, clips[i::2]) for i in (0, 1))
    options = {"metrics": ["probe_accuracy"]}
    leaked = tgo.observe(*main[:2], train=other[:2], **options)
    grouped = tgo.observe(*main[:2], groups=main[3].astype(float), train=other, **options)
    assert values(grouped).probe_accuracy < 0.5 < 0.8 < values(leaked).probe_accuracy


def test_probe_is_not_fitted_on_the_originals_of_corrupted_images():
    rng = np.random.default_rng(0)
    features, labels = rng.standard_normal((150, 300)), rng.integers(0, 3, 150)
    sets = {"corrupted": (features + 0.5 * rng.standard_normal(features.shape), labels)}
    observation = tgo.observe(features, labels, sets=sets, metrics=["probe_accuracy"])
    row = observation.select("corrupted").table.iloc[0]
    assert row.low <= 1 / 3 <= row.high
    assert row.n == 150


@pytest.mark.parametrize(
    "options", [{}, {"frame_count": 2, "clip_count": 90}, {"frame_count": 45, "drift": True}]
)
def test_undeclared_groups_are_the_first_answer(options, tmp_path):
    features, labels, clips = make_clips(**options)
    tgo.observe(features, labels, metrics=["probe_accuracy"]).save(tmp_path)
    answer = tgo.load(tmp_path).findings["answers"][0]
    assert answer["id"] == "group_leakage"
    assert answer["low"] <= 1 / 3 <= answer["high"]
    assert "groups=" in answer["sentence"]
    declared = tgo.observe(features, labels, groups=clips, metrics=["probe_accuracy"])
    assert get_answers(declared)["group_leakage"]["value"] is None


@pytest.mark.parametrize(
    ("counts", "feature_count", "separation"),
    [((8,) * 30, 64, 5), ((100,) * 3, 2, 1), ((50,) * 4, 64, 0.2)],
)
def test_independent_samples_have_no_leakage(counts, feature_count, separation):
    for seed in range(5):
        data = blobs(counts, feature_count, separation, seed)
        observation = tgo.observe(*data, metrics=["probe_accuracy"])
        assert get_answers(observation)["group_leakage"]["value"] is None


@pytest.mark.parametrize("situation", ["few clips", "narrow last layer", "training set"])
def test_undeclared_groups_are_found_in_other_situations(situation):
    features, labels, _ = make_clips(*((9, 30) if situation == "few clips" else (36, 20)))
    options = {"metrics": ["probe_accuracy"]}
    if situation == "narrow last layer":
        features = {"wide": features, "narrow": features[:, :2]}
    if situation == "training set":
        options["train"] = features[1::2], labels[1::2]
        features, labels = features[::2], labels[::2]
    answer = tgo.observe(features, labels, **options).findings["answers"][0]
    assert (answer["id"], answer["value"] < 0.6) == ("group_leakage", True)
    assert answer["at"] == ("wide" if situation == "narrow last layer" else "final")


def test_groups_on_one_side_of_a_probe_are_rejected():
    features, labels, clips = make_clips()
    with pytest.raises(tgo.TgoError, match="held_out has groups and the set train has none"):
        tgo.observe(
            features[::2], labels[::2], groups=clips[::2], train=(features[1::2], labels[1::2])
        )


def test_two_groups_give_no_best_layer_and_no_suspects():
    features, labels = blobs(separation=0)
    observation = tgo.observe(features, labels, groups=np.arange(120) % 2)
    assert "too few groups" in get_answers(observation)["best_layer"]["sentence"]
    assert observation.images.label_doubt.isna().all()


def test_gradient_intervals_over_samples_are_null_with_groups():
    features, labels, clips = make_clips(12, 4)
    model = torch.nn.Sequential(torch.nn.Linear(96, 3))
    batches = [(torch.tensor(features).float(), torch.tensor(labels))]
    options = {"groups": clips, "metrics": ["fisher_ratio", "gradient_within", "hessian_trace"]}
    table = tgo.observe_model(model, batches, ["0"], **options).table
    rows = table[table.layer == "model"].set_index("metric")
    assert rows.low.isna().to_dict() == {"gradient_within": True, "hessian_trace": False}
    assert "grouped" in rows.note.gradient_within


def test_groups_of_the_wrong_length_are_rejected():
    with pytest.raises(tgo.TgoError, match=r"groups has shape \(3,\), but there are 120 samples"):
        tgo.observe(*blobs(), groups=[1, 2, 3])
