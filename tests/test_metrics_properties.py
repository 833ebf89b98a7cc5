"""One suite for every registered metric: invariances, precision and degenerate input."""

import numpy as np
import pytest
import torch
from scipy.stats import special_ortho_group
from support import blobs, values

import tgo
from tgo.adapters.adapter import Tap
from tgo.extract.reducers import PatchShape, TokenMoments
from tgo.geometry.cloud import Cloud
from tgo.geometry.evaluate import evaluate
from tgo.geometry.options import Options
from tgo.geometry.registry import select
from tgo.geometry.sample import Sample
from tgo.geometry.space import Space
from tgo.geometry.step import Step
from tgo.geometry.tokens import Tokens

# Those of attention maps have their known answers in test_attention.py.
METRICS = [m for m in select() if m.info.matrix != "heads" and m.name != "head_diversity"]
CHANGES = ("order", "names", "shift", "rotation", "scale")


def changed(points, labels, change, rng):
    if change == "order":
        order = rng.permutation(len(labels))
        return points[order], labels[order]
    width = points.shape[-1]
    return {
        "names": (points, np.array(["z", "c", "é", "A"])[labels]),
        "shift": (points + 5 * rng.standard_normal(width), labels),
        "rotation": (points @ special_ortho_group.rvs(width, random_state=rng), labels),
        "scale": (points * rng.choice([1e-3, 37.0]), labels),
    }[change]


def compute(metric, tokens, labels):
    """`tokens` is images × tokens × features; pooled metrics get the first two tokens as layers."""
    if metric.info.shape == "tokens":
        reducers = [TokenMoments(), PatchShape(Tap("layer", None))]
        for reducer in reducers:
            reducer.update(torch.tensor(tokens))
        found = reducers[0].compute() | reducers[1].compute()
        return evaluate(metric, Tokens(found), len(labels), False).row.value
    if metric.info.shape == "step":
        after = Cloud(Space(tokens[:, 0]), Sample(labels), Options())
        middle, rows = (tokens[:, 0] + tokens[:, 1]) / 2, np.ones(len(labels), bool)
        step = Step([tokens[:, 2], tokens[:, 1], tokens[:, 0]], middle, after, rows)
        return evaluate(metric, step, len(labels), False).row.value
    layers = {"before": tokens[:, 1], "this": tokens[:, 0]}
    return values(tgo.observe(layers, labels, metrics=[metric.name], uncertainty=False)).item()


def token_data(seed, width):
    points, labels = blobs((25,) * 4, width=width, separation=0.5, seed=seed)
    noise = np.random.default_rng(seed).standard_normal(points.shape)
    return np.stack([points, np.tanh(points + noise), points**2], 1), labels


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)
def test_a_metric_changes_with_what_it_declares_and_with_nothing_else(metric):
    moved = set()
    for seed, width in enumerate((6, 14, 40)):
        data, rng = token_data(seed, width), np.random.default_rng(seed)
        expected = compute(metric, *data)
        low, high = metric.info.bounds
        assert (-np.inf if low is None else low) <= expected <= (high or np.inf)
        for change in CHANGES:
            if compute(metric, *changed(*data, change, rng)) != pytest.approx(expected, rel=1e-4):
                moved.add(change)
    # The flatness floors its eigenvalues, which shows only at scales far below these.
    assert moved == set(metric.changes_with) - ({"scale"} if "flatness" in metric.name else set())


@pytest.mark.parametrize(
    "metric", [m for m in METRICS if m.info.shape == "layer"], ids=lambda m: m.name
)
def test_a_metric_reads_the_labels_only_if_it_says_so(metric):
    tokens, labels = token_data(0, 40)
    shuffled = compute(metric, tokens, np.random.default_rng(0).permutation(labels))
    real = compute(metric, tokens, labels)
    assert (shuffled != real) == metric.uses_labels
    if metric.info.better and metric.uses_labels:
        assert (real > shuffled) == (metric.info.better == "higher")


def test_an_interval_is_whole_and_holds_its_value():
    table = tgo.observe(*blobs()).table.set_index("metric")
    main = table.loc[[metric.name for metric in METRICS if metric.info.tier]]
    assert ((main.low <= main.value) & (main.value <= main.high) & (main.low < main.high)).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("protocol", ["default", "paper"])
def test_low_precision_gives_the_float64_answer(dtype, protocol):
    points, labels = blobs()
    points[:, 0] = 3000 * points[:, 0] + 20_000  # squares overflow float16
    tensor = torch.tensor(points).to(dtype).requires_grad_()
    narrow = tgo.observe(tensor, torch.tensor(labels), protocol=protocol).table
    wide = tgo.observe(tensor.detach().double().numpy(), labels, protocol=protocol).table
    assert narrow.value.notna().all()
    assert narrow.equals(wide)


@pytest.mark.parametrize("protocol", ["default", "paper"])
def test_a_large_offset_changes_nothing(protocol):
    points, labels = blobs()
    near, far = (values(tgo.observe(points + by, labels, protocol=protocol)) for by in (0, 1e6))
    kept = [m.name for m in METRICS if m.name in near and "shift" not in m.changes_with]
    np.testing.assert_allclose(far[kept], near[kept], rtol=1e-6)


def degenerate_cases():
    points, labels = blobs()
    lone = lambda count: np.where(np.arange(120) < count, 9, labels)  # noqa: E731
    return {
        "constant": (np.full((120, 12), 0.1), labels),
        "one class": (points, np.zeros(120)),
        "class of one": (points, lone(1)),
        "class of two": (points, lone(2)),
        "all classes of one": (points, np.arange(120)),
        "all classes of two": (points, np.arange(120) // 2),
        "all classes of four": (points, np.arange(120) // 4),
        "collapsed classes": (points[labels], labels),
        "one collapsed class": (np.where(labels[:, None] == 0, points[0], points), labels),
        "two distinct rows": (points[np.arange(120) % 2], labels),
        "one outlier": (points[(np.arange(120) == 5) * 1], labels),
        "one feature": (points[:, :1], labels),
        "one row": (points[:1], labels[:1]),
        "three rows": (points[:3], [0, 0, 1]),
        "a zero row": (points * (np.arange(120) > 0)[:, None], labels),
        "a grid": (np.indices((12, 10)).reshape(2, -1).T, labels),
    }


@pytest.mark.parametrize("case", degenerate_cases())
@pytest.mark.parametrize("options", [{}, {"protocol": "paper"}, {"probe": "logistic"}], ids=str)
def test_degenerate_input_gives_a_number_or_a_reason(case, options):
    points, labels = degenerate_cases()[case]
    seen = tgo.observe({"a": points, "b": points}, labels, **options)
    for table in (seen.table, seen.classes):
        assert (table.value.notna() | (table.note != "")).all()
        assert not np.isinf(table[["value", "low", "high"]].to_numpy(float)).any()
        assert not (table.low > table.value + 1e-12).any()
        assert not (table.high < table.value - 1e-12).any()


def undefined(case):
    seen = values(tgo.observe(*degenerate_cases()[case]))
    return set(seen.index[seen.isna()])


def test_only_the_affected_metrics_are_null():
    single_layer = [metric for metric in METRICS if metric.info.shape == "layer"]
    assert undefined("constant") == {metric.name for metric in single_layer}
    assert undefined("one class") == {m.name for m in single_layer if m.needs_classes}
    assert undefined("class of one") == undefined("class of two") == set()
    assert undefined("one collapsed class") == set()
    assert {"fisher_ratio", "local_id", "local_pca_rank"} <= undefined("collapsed classes")
    assert not {"probe_accuracy", "centroid_distance"} & undefined("collapsed classes")

    seen = tgo.observe(*degenerate_cases()["class of two"], metrics=["local_id"])
    assert "1 of 5 classes left out" in seen.table.note.item()
    assert seen.classes.set_index("class").value.isna().tolist() == [False] * 4 + [True]


def test_a_constant_layer_leaves_the_others_alone():
    points, labels = blobs()
    seen = tgo.observe({"dead": np.ones((120, 3)), "live": points}, labels)
    assert values(seen, "live").dropna().equals(values(tgo.observe(points, labels)))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_features_are_refused_by_layer_and_row(bad):
    points, labels = blobs()
    broken = points.copy()
    broken[17, 3] = bad
    with pytest.raises(tgo.TgoError, match="Layer second has NaN or infinity in row 17"):
        tgo.observe({"first": points, "second": broken}, labels)


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (np.ones((4, 2, 2)), [0] * 4, "should be images × features"),
        (np.ones((4, 2)), [0] * 3, "4 rows, but there are 3 labels"),
        (np.ones((2, 2)), np.eye(2), "one class per image"),
        (np.ones((2, 2)), ["a", None], "row 1 .* is missing"),
        (np.ones((2, 2)), [0, 0.5], "whole numbers or names"),
        (np.ones((2, 2), complex), [0, 1], "real numbers"),
        (np.broadcast_to(0.0, (200_001, 2)), [0], "200,001 images, and the limit is 200,000"),
        (np.broadcast_to(0.0, (100_000, 4096)), [0], "values, and the limit"),
        (np.ones((6000, 2)), range(6000), "6,000 classes, and the limit is 5,000"),
    ],
)
def test_bad_arrays_are_refused(features, labels, message):
    with pytest.raises(tgo.TgoError, match=message):
        tgo.observe(features, labels)
