"""Metrics against independent libraries and plain restatements of their definitions."""

from itertools import combinations, permutations

import numpy as np
import pytest
import skdim
import torch
from ckatorch.core import cka_base
from pytest import approx  # noqa: PT013
from scipy import stats
from scipy.linalg import subspace_angles
from scipy.optimize import minimize
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score, calinski_harabasz_score
from sklearn.model_selection import (
    LeaveOneOut,
    StratifiedShuffleSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from support import blobs, values

import tgo
from tgo.geometry import classifiers
from tgo.geometry.neighbors import nearest, nearest_and_most_alike
from tgo.geometry.stacks import Stack

SHAPES = {
    "even": ((30, 30, 30, 30), 12),
    "uneven": ((12, 25, 40, 70), 20),
    "wide": ((15, 15, 15), 80),
    "large classes": ((300, 280), 6),
}


@pytest.fixture(params=SHAPES.values(), ids=SHAPES)
def data(request):
    return blobs(*request.param, separation=0.4)


def one(metric, points, labels, **options):
    return tgo.observe(points, labels, metrics=[metric], **options).table.value.iloc[-1]


def by_class(points, labels):
    return [points[labels == label] for label in np.unique(labels)]


def second_layer(points):
    return np.tanh(points @ np.random.default_rng(1).standard_normal((points.shape[1], 7)) / 2)


def paper_twonn(points):
    first, second = np.sort(cdist(scale(points), scale(points)))[:, 1:3].T
    ratios = np.sort((second / np.maximum(first, 1e-300))[(first > 1e-12) & (second > first)])
    m = len(ratios)
    used = slice(int(0.1 * m), max(int(0.1 * m) + 5, int(0.9 * m)))
    return np.polyfit(np.log(ratios)[used], -np.log(1 - np.arange(1, m + 1) / (m + 1))[used], 1)[0]


def test_the_five_under_the_papers_protocol(data):
    points, labels = data
    seen, groups = values(tgo.observe(points, labels, protocol="paper", seed=3)), by_class(*data)
    probe = make_pipeline(StandardScaler(), RidgeClassifier(alpha=1))
    split = StratifiedShuffleSplit(1, test_size=0.2, random_state=3)
    freedom = (len(groups) - 1) / (len(points) - len(groups))
    assert seen.probe_accuracy == approx(cross_val_score(probe, points, labels, cv=split)[0])
    assert seen.fisher_ratio == approx(calinski_harabasz_score(points, labels) * freedom)
    assert seen.centroid_distance == approx(pdist([g.mean(0) for g in groups]).mean())
    assert seen.local_pca_rank == approx(np.mean([PCA(0.95).fit(g).n_components_ for g in groups]))
    assert seen.local_id == approx(np.mean([paper_twonn(group) for group in groups]))
    assert seen.intrinsic_dimension == approx(paper_twonn(points))


@pytest.mark.parametrize("counts", [(30, 30, 30), (300, 300)])
def test_twonn_matches_scikit_dimension(counts):
    points, labels = blobs(counts)
    dimensions = [skdim.id.TwoNN().fit(group).dimension_ for group in by_class(points, labels)]
    assert one("local_id", points, labels) == approx(np.mean(dimensions))
    assert one("intrinsic_dimension", points, labels) == approx(
        skdim.id.TwoNN().fit(points).dimension_
    )


def test_twonn_drops_duplicates_before_the_search():
    points, labels = blobs()
    extra = np.concatenate([np.flatnonzero(labels == label)[:4] for label in range(4)])
    doubled = np.vstack([points, points[extra]]), np.append(labels, labels[extra])
    for metric in ("intrinsic_dimension", "local_id"):
        assert one(metric, *doubled) == approx(one(metric, points, labels))
    assert one("intrinsic_dimension", *doubled, protocol="paper") == approx(paper_twonn(doubled[0]))


def test_the_corrected_metrics_follow_their_definitions():
    points, labels = blobs((7, 7, 7), 5)
    seen, groups = values(tgo.observe(points, labels)), by_class(points, labels)
    assert seen.fisher_ratio_corrected == approx((seen.fisher_ratio - 2 / 18) * 18 / 21)
    squares = [
        np.sum((a.mean(0) - b.mean(0)) ** 2) - (np.cov(a.T).trace() + np.cov(b.T).trace()) / 7
        for a, b in combinations(groups, 2)
    ]
    assert seen.centroid_distance_corrected == approx(np.sqrt(np.maximum(squares, 0)).mean())

    def by_quadruples(rows):
        a, b, c, d = rows[np.array(list(permutations(range(7), 4))).T]
        u, v = a - b, c - d
        return np.mean((u * u).sum(1) * (v * v).sum(1)) / np.mean((u * v).sum(1) ** 2)

    ratios = tgo.observe(points, labels, metrics=["local_participation_ratio"]).classes.value
    assert ratios.tolist() == approx([by_quadruples(group) for group in groups])


def test_the_participation_ratio_of_ten_heavy_tailed_images_is_nearly_unbiased():
    rng, deviations = np.random.default_rng(0), np.arange(1, 33) ** -0.75
    labels = np.arange(1000) % 100

    def draw(count):
        return rng.laplace(size=(count, 32)) * deviations

    truth = np.sum(deviations**2) ** 2 / np.sum(deviations**4)
    observed = [
        tgo.observe(draw(1000), labels, metrics=["local_participation_ratio"]) for _ in range(8)
    ]
    assert np.mean([seen.table.value.item() for seen in observed]) == approx(truth, rel=0.04)


def test_the_corrected_fisher_ratio_is_zero_for_unequal_classes_with_one_mean():
    labels, rng = np.repeat([0, 1, 2], [5, 5, 90]), np.random.default_rng(0)
    points = rng.standard_normal((100, 4000)) * np.where(labels == 2, 1, 4)[:, None]
    assert one("fisher_ratio", points, labels) > 0.1
    assert one("fisher_ratio_corrected", points, labels) == approx(0, abs=0.01)


def test_neighbour_metrics_match_scikit_learn(data):
    points, labels = data
    other = second_layer(points)
    seen = tgo.observe({"a": other, "b": points}, labels)
    graph = lambda rows, k: NearestNeighbors(n_neighbors=k).fit(rows).kneighbors()[1]  # noqa: E731
    vote = KNeighborsClassifier(20, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.07))
    shared = [
        len(set(a) & set(b)) for a, b in zip(graph(points, 30), graph(other, 30), strict=True)
    ]
    assert values(seen).knn_accuracy == approx(
        balanced_accuracy_score(labels, vote.fit(*data).predict(None))
    )
    assert values(seen).neighborhood_purity == approx(
        np.mean(labels == labels[graph(points, 20)].T)
    )
    assert values(seen).neighborhood_overlap == approx(np.mean(shared) / 30)


def test_centroid_accuracy_is_leave_one_out():
    data = blobs((8, 15, 30), separation=0.4)
    expected = balanced_accuracy_score(
        data[1], cross_val_predict(NearestCentroid(), *data, cv=LeaveOneOut())
    )
    assert one("centroid_accuracy", *data) == approx(expected)


@pytest.mark.parametrize("huge", [1, 1e3, 1e5])
def test_the_search_is_exact_beside_huge_dimensions(huge):
    points = np.random.default_rng(0).standard_normal((600, 40))
    points[:, :2] += huge * np.random.default_rng(1).choice([-1, 1], (600, 2))
    found, _ = nearest(points - points.mean(0), (2, 20))
    exact = np.argsort(cdist(points, points))[:, 1:]
    for k in (2, 20):
        assert np.array_equal(np.sort(found[:, :k]), np.sort(exact[:, :k]))


@pytest.mark.parametrize("twins", [2, 3, 40])
def test_the_search_orders_neighbours_that_float32_cannot_tell_apart(twins):
    """Two or three are among the spare candidates. Forty are not."""
    rng = np.random.default_rng(0)
    points = rng.standard_normal((15, 8)).repeat(twins, axis=0) + 3
    points += 1e-8 * rng.standard_normal(points.shape)
    found, _ = nearest(points[twins:] - points.mean(0), (1, 5), points[:twins] - points.mean(0))
    exact = np.argsort(cdist(points[:twins], points[twins:]))
    for k in (1, 5):
        assert np.array_equal(np.sort(found[:, :k]), np.sort(exact[:, :k]))


def test_spectra_match_pca(data):
    points, labels = data
    observed = tgo.observe(points, labels)
    seen, pca = values(observed), PCA().fit(points)
    shares, means = pca.explained_variance_ratio_, np.array([g.mean(0) for g in by_class(*data)])
    rank = lambda rows: np.exp(stats.entropy(PCA().fit(rows).explained_variance_))  # noqa: E731
    assert seen.spectral_entropy == approx(stats.entropy(shares))
    assert seen.effective_rank == approx(rank(points))
    assert seen.between_effective_rank == approx(rank(means[labels]))
    assert seen.within_effective_rank == approx(rank(points - means[labels]))
    assert (seen.stable_rank, seen.spectral_anisotropy) == approx((1 / shares[0], shares[0]))
    assert seen.participation_ratio == approx(1 / np.sum(shares**2))
    if len(points) > points.shape[1]:
        assert seen.spectral_flatness == approx(stats.gmean(shares) / shares.mean())
    coordinates = observed.matrix("pca_projection").abs().to_numpy()
    assert coordinates == approx(np.abs(pca.transform(points)[:, :2]), abs=1e-5)
    assert observed.matrix("centroid_distance").to_numpy() == approx(squareform(pdist(means)))


def test_collapse_metrics_follow_their_definitions():
    points, labels = blobs()
    seen, groups = values(tgo.observe(points, labels)), by_class(points, labels)
    between = np.cov(np.array([g.mean(0) for g in groups]).T, bias=True)
    within = np.mean([np.cov(g.T, bias=True) for g in groups], axis=0)
    assert seen.nc1 == approx(np.trace(np.linalg.pinv(between, 1e-10) @ within) / 4)
    ratios = [
        (a.var(0).sum() + b.var(0).sum()) / (2 * np.sum((a.mean(0) - b.mean(0)) ** 2))
        for a, b in combinations(groups, 2)
    ]
    assert seen.cdnv == approx(np.mean(ratios))


@pytest.mark.parametrize("protocol", ["default", "paper"])
def test_similarity_matches_ckatorch_and_scipy(protocol):
    points, labels = blobs((100, 100), 70)
    other = second_layer(points)
    seen = tgo.observe({"a": points, "b": other}, labels, protocol=protocol)
    expected = cka_base(torch.tensor(points), torch.tensor(other), unbiased=protocol == "default")
    assert values(seen).cka == approx(expected.item(), rel=1e-5)
    assert seen.matrix("cka").to_numpy() == approx(
        np.array([[1, expected], [expected, 1]]), rel=1e-5
    )
    a, b = (PCA(0.99).fit_transform(rows) for rows in (points, other))
    a = a[:, : b.shape[1]] if protocol == "paper" else a
    assert values(seen).svcca == approx(np.cos(subspace_angles(a, b)).mean(), rel=1e-5)


def test_the_ridge_picks_the_penalty_with_the_least_cross_validation_error(data):
    rows, labels = scale(data[0]), data[1]
    targets, n = np.eye(labels.max() + 1)[labels], len(rows)

    def error(penalty):
        hat = 1 / n + rows @ np.linalg.solve(
            rows.T @ rows + penalty * np.eye(rows.shape[1]), rows.T
        )
        return np.sum((targets - hat @ targets) ** 2) / (n - hat.trace()) ** 2

    reference = RidgeClassifier(min(n * classifiers.PENALTIES, key=error)).fit(rows, labels)
    weights, _ = classifiers.ridge(rows, labels, None, balanced=False)
    assert 2 * weights[:, -1] == approx(np.atleast_2d(reference.coef_)[-1], abs=1e-8)


def test_the_logistic_probe_on_a_training_split_matches_scikit_learn():
    points, labels = blobs((400,) * 5, 30, separation=0.3)
    train, test = (points[:800], labels[:800]), (points[800:], labels[800:])
    reference = make_pipeline(
        StandardScaler(), LogisticRegression(tol=1e-8, class_weight="balanced")
    ).fit(*train)
    accuracy = one("probe_accuracy", *test, train=train, probe="logistic")
    assert accuracy == approx(
        balanced_accuracy_score(test[1], reference.predict(test[0])), abs=0.005
    )
    weights, _ = classifiers.logistic(scale(train[0]), train[1], balanced=True)
    assert np.abs(weights - reference[-1].coef_.T).max() < 0.05


@pytest.mark.parametrize("probe", ["ridge", "logistic"])
def test_the_probe_never_sees_its_test_rows(probe):
    points, labels = blobs((50, 50, 50, 50), 500, separation=0)
    assert one("probe_accuracy", points, labels, probe=probe) == approx(0.25, abs=0.09)


def test_the_balanced_ridge_matches_scikit_learn():
    points, labels = blobs((90, 30, 9))
    reference = RidgeClassifier(5, class_weight="balanced").fit(scale(points), labels)
    weights, intercepts = classifiers.ridge(scale(points), labels, 5, balanced=True)
    assert approx(reference.coef_) == 2 * weights.T
    assert 2 * intercepts - 1 == approx(reference.intercept_)


@pytest.mark.parametrize("shape", [((20, 25), 6), ((10, 12), 60)], ids=["tall", "wide"])
def test_logme_is_the_largest_dense_density_and_rankme_the_singular_values_entropy(shape):
    points, labels = blobs(*shape)
    points, count = points + 1, len(labels)

    def evidence(target):
        def misfit(logs):
            covariance = points @ points.T * np.exp(-logs[0]) + np.eye(count) * np.exp(-logs[1])
            return (
                -stats.multivariate_normal(cov=covariance, allow_singular=True).logpdf(target)
                / count
            )

        return -minimize(misfit, [3, 2], bounds=[(-5, 15), (-5, 15)]).fun

    seen = values(tgo.observe(points, labels))
    assert seen.logme == approx(np.mean([evidence(labels == c) for c in (0, 1)]), abs=1e-3)
    assert seen.rankme == approx(np.exp(stats.entropy(np.linalg.svd(points)[1])))


@pytest.mark.parametrize("width", [3, 20])
def test_the_traces_without_each_row_are_those_of_the_rest(width):
    def stack(rows):
        return Stack(np.arange(2), rows - rows.mean(axis=1, keepdims=True))

    rows = np.random.default_rng(0).exponential(size=(2, 7, width))
    expected = [stack(np.delete(rows, row, 1)).moments.traces() for row in range(7)]
    np.testing.assert_allclose(stack(rows).traces_without_each(), np.moveaxis(expected, 0, 2))


@pytest.mark.parametrize("kind", ["plain", "offset", "lengths", "one short row", "huge column"])
def test_one_product_gives_both_exact_graphs_across_tiles(kind, monkeypatch):
    monkeypatch.setattr("tgo.geometry.search.TILE", 70)
    monkeypatch.setattr("tgo.geometry.threads.threads_at_hand", lambda: 2)
    rng = np.random.default_rng(0)
    points = rng.standard_normal((300, 24))
    points = {
        "plain": points,
        "offset": points + 1e5,
        "lengths": points * np.geomspace(0.02, 1, 300)[:, None],
        "one short row": points * np.r_[1e-9, np.ones(299)][:, None],
        "huge column": points * np.r_[1e4, np.ones(23)],
    }[kind]
    graphs = nearest_and_most_alike(points, points - points.mean(0), (2, 20), 20)
    directions = points / np.linalg.norm(points, axis=1, keepdims=True)
    for graph, rows in zip(graphs, (points, directions), strict=True):
        squares = ((rows[:, None] - rows) ** 2).sum(axis=2) + np.diag(np.full(300, np.inf))
        assert (np.sort(graph.found) == np.sort(squares.argsort()[:, :20])).all()
        expected = np.take_along_axis(squares, graph.found, 1)
        np.testing.assert_allclose(graph.squares, expected, rtol=1e-3, atol=1e-6 * expected.max())


def test_a_huge_tested_row_does_not_blur_the_probes_fit(monkeypatch):
    points, labels = blobs()
    points[0] *= 1e9
    shared = tgo.observe(points, labels, metrics=["probe_accuracy"]).images
    monkeypatch.setattr("tgo.geometry.probe._fit_by_difference", lambda *_: None)
    direct = tgo.observe(points, labels, metrics=["probe_accuracy"]).images
    np.testing.assert_allclose(shared.margin, direct.margin, atol=1e-6)
