"""The same geometry by tgo and by its peers. Each function sets up, and returns what is timed."""

from itertools import combinations

import numpy as np

from features import make_layers

FIVE = ["probe_accuracy", "fisher_ratio", "centroid_distance", "local_pca_rank", "local_id"]


def observed(data, metrics, **options):
    import tgo

    return tgo.observe(*data, metrics=metrics, **{"uncertainty": False} | options)


def five(images, uneven=False):
    data = make_layers(images, uneven=uneven)
    return lambda: observed(data, FIVE, protocol="paper").table.value.tolist()


def five_by_sklearn(images, uneven=False):
    from scipy.spatial.distance import pdist
    from sklearn.decomposition import PCA
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import StratifiedShuffleSplit
    from sklearn.neighbors import NearestNeighbors
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    layers, labels = make_layers(images, uneven=uneven)

    def twonn(rows):
        rows = StandardScaler().fit_transform(rows)
        first, second = NearestNeighbors(n_neighbors=2).fit(rows).kneighbors()[0].T
        m = len(rows)
        used = slice(int(0.1 * m), max(int(0.1 * m) + 5, int(0.9 * m)))
        y = -np.log(1 - np.arange(1, m + 1) / (m + 1))
        return np.polyfit(np.sort(np.log(second / first))[used], y[used], 1)[0]

    def measure(points):
        splitter = StratifiedShuffleSplit(1, test_size=0.2, random_state=0)
        train, test = next(splitter.split(points, labels))
        probe = make_pipeline(StandardScaler(), RidgeClassifier()).fit(points[train], labels[train])
        groups = [points[labels == label] for label in np.unique(labels)]
        means = np.array([group.mean(axis=0) for group in groups])
        between = np.bincount(labels) @ ((means - points.mean(axis=0)) ** 2).sum(axis=1)
        return [
            probe.score(points[test], labels[test]),
            between / ((points - means[labels]) ** 2).sum(),
            pdist(means).mean(),
            np.mean([PCA(0.95).fit(group).n_components_ for group in groups]),
            np.mean([twonn(group) for group in groups]),
        ]

    return lambda: [value for points in layers.values() for value in measure(points.astype(float))]


def all_pairs(images, metric, protocol):
    data, above = make_layers(images), np.triu_indices(15, 1)
    return lambda: observed(data, [metric], protocol=protocol).matrix(metric).to_numpy()[above]


def svcca_by_sklearn(images):
    from sklearn.cross_decomposition import CCA
    from sklearn.decomposition import PCA

    layers, _ = make_layers(images)

    def svcca(a, b):
        a, b = (PCA(0.99).fit_transform(points.astype(float)) for points in (a, b))
        count = min(50, a.shape[1], b.shape[1])
        u, v = CCA(count).fit_transform(a[:, :count], b[:, :count])
        return np.mean([np.corrcoef(x, y)[0, 1] for x, y in zip(u.T, v.T, strict=True)])

    return lambda: [svcca(a, b) for a, b in combinations(layers.values(), 2)]


def cka_by_ckatorch(images):
    import torch
    from ckatorch.core import cka_base

    layers = [torch.from_numpy(points) for points in make_layers(images)[0].values()]
    return lambda: [cka_base(a, b, unbiased=True).item() for a, b in combinations(layers, 2)]


def neighbourhoods(images):
    data = make_layers(images)
    names = ["intrinsic_dimension", "knn_accuracy", "neighborhood_purity", "neighborhood_overlap"]

    def run():
        seen = observed(data, names)
        values = [seen.table[seen.table.metric == name].value for name in names[:3]]
        return np.concatenate([*values, seen.matrix(names[3]).to_numpy()[np.triu_indices(15, 1)]])

    return run


def _graph(points, k):
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=k).fit(points).kneighbors()


def twonn_by_skdim(images):
    from skdim.id import TwoNN

    layers, _ = make_layers(images)
    return lambda: [TwoNN().fit(points).dimension_ for points in layers.values()]


def twonn_by_sklearn(images):
    from skdim.id import TwoNN

    layers, _ = make_layers(images)
    return lambda: [TwoNN(dist=True).fit(_graph(p, 2)[0]).dimension_ for p in layers.values()]


def twonn_by_dadapy(images):
    from dadapy import Data

    layers, _ = make_layers(images)
    return lambda: [Data(points, maxk=2).compute_id_2NN()[0] for points in layers.values()]


def knn_by_sklearn(images):
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.preprocessing import normalize

    layers, labels = make_layers(images)
    # Euclidean search on unit rows, which is faster there than metric="cosine".
    vote = KNeighborsClassifier(20, weights=lambda distance: np.exp(-(distance**2) / 0.14))
    return lambda: [
        np.mean(vote.fit(normalize(p), labels).predict(None) == labels) for p in layers.values()
    ]


def purity_by_sklearn(images):
    layers, labels = make_layers(images)
    return lambda: [np.mean(labels == labels[_graph(p, 20)[1]].T) for p in layers.values()]


def overlap_by_sklearn(images):
    layers, _ = make_layers(images)

    def run():
        graphs = [_graph(points, 30)[1] for points in layers.values()]
        return [30 * np.mean(a[:, :, None] == b[:, None]) for a, b in combinations(graphs, 2)]

    return run


def overlap_by_dadapy(images):
    from dadapy import Data

    layers, _ = make_layers(images)

    def run():
        clouds = [Data(points, maxk=30) for points in layers.values()]
        for cloud in clouds:
            cloud.compute_distances()
        return [
            a.return_data_overlap(distances=b.distances, dist_indices=b.dist_indices, k=30)
            for a, b in combinations(clouds, 2)
        ]

    return run


def _halves(images):
    layers, labels = make_layers(2 * images)
    return [
        ({k: v[half] for k, v in layers.items()}, labels[half])
        for half in (np.s_[::2], np.s_[1::2])
    ]


def logistic(images):
    train, test = _halves(images)
    return lambda: observed(test, ["probe_accuracy"], probe="logistic", train=train).table.value


def logistic_by_sklearn(images, threads):
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from threadpoolctl import threadpool_limits

    threadpool_limits(threads)
    (train, train_labels), (test, labels) = _halves(images)
    # At the default tolerance it stops early, up to three points short of the optimum's accuracy.
    probe = make_pipeline(StandardScaler(), LogisticRegression(tol=2e-5, max_iter=1000))
    return lambda: [probe.fit(train[k], train_labels).score(test[k], labels) for k in train]


def everything(images, uncertainty):
    data = make_layers(images)
    return lambda: observed(data, None, uncertainty=uncertainty).table.value.dropna()


def whole(images, layers, width):
    """Every default, of whichever tgo is imported. The answer is what every version measures."""
    import tgo

    data = make_layers(images, layers, width, seed=5)
    shared = ["probe_accuracy", "knn_accuracy", "fisher_ratio", "intrinsic_dimension", "local_id"]
    return lambda: tgo.observe(*data).table.set_index("metric").value[shared]


def both_graphs(images, width):
    data = make_layers(images, 1, width, seed=5)
    return lambda: observed(data, ["knn_accuracy", "neighborhood_purity"]).table.value


def both_graphs_by_faiss(images, width):
    import faiss

    layers, labels = make_layers(images, 1, width, seed=5)
    (points,) = layers.values()

    def run():
        units = points / np.linalg.norm(points, axis=1, keepdims=True)
        cosines, alike = faiss.knn(units, units, 21, faiss.METRIC_INNER_PRODUCT)
        votes = np.zeros((images, labels.max() + 1))
        np.add.at(votes, (np.c_[:images], labels[alike[:, 1:]]), np.exp(cosines[:, 1:] / 0.07))
        near = faiss.knn(points, points, 31)[1][:, 1:21]
        return [np.mean(votes.argmax(axis=1) == labels), np.mean(labels == labels[near].T)]

    return run
