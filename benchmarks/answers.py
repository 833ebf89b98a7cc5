"""How right the answers are on real features: python benchmarks/answers.py FEATURES.npz [TABLE…]

The file has `labels` and a layer `final`, with 50 or more images in each class.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from intervals import METRICS
from joblib import Parallel, delayed
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score
from timer import best_time

import tgo

CHANGED, DRAWS, RUNS = 0.1, 3, 500


def ours(points, labels):
    return tgo.observe(points, labels, metrics=["probe_accuracy"]).images.label_doubt.fillna(0)


def by_cleanlab(points, labels):
    """As its tutorials do it for features: a cross-validated logistic regression."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    chances = cross_val_predict(
        LogisticRegression(max_iter=400), points, labels, method="predict_proba"
    )
    return 1 - get_label_quality_scores(labels, chances)


def doubt(points, labels):
    """Average precision at finding changed labels."""
    classes, rows = labels.max() + 1, []
    means = np.array([points[labels == c].mean(axis=0) for c in range(classes)])
    nearest = cdist(means, means).argsort(axis=1)[:, 1]
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        wrong = rng.permutation(len(labels)) < CHANGED * len(labels)
        random = (labels + rng.integers(1, classes, len(labels))) % classes
        for kind, others in (("random", random), ("nearest class", nearest[labels])):
            for name, score in (("tgo", ours), ("cleanlab", by_cleanlab)):
                seconds, found = best_time(partial(score, points, np.where(wrong, others, labels)))
                rows.append((kind, name, average_precision_score(wrong, found), seconds))
    table = pd.DataFrame(rows, columns=["changed to", "by", "precision", "seconds"])
    return table.groupby(["changed to", "by"]).agg(["min", "mean", "max"]).round(3)


def subsample(points, labels, per_class, seed, metrics):
    rng = np.random.default_rng(seed)
    groups = (np.flatnonzero(labels == label) for label in np.unique(labels))
    rows = np.concatenate([rng.choice(own, per_class, replace=False) for own in groups])
    return tgo.observe(points[rows], labels[rows], metrics=metrics).table


def coverage(points, labels):
    """Of the value on all images by a corrected metric, and of its mean over draws by any other.

    Draws from a finite pool vary less than fresh images would, so these take at most a tenth.
    """
    whole = tgo.observe(points, labels, metrics=METRICS[1:4]).table.set_index("metric").value
    columns = {}
    for size in (n for n in (10, 25, 50) if n <= max(10, np.bincount(labels).min() / 10)):
        jobs = (delayed(subsample)(points, labels, size, seed, METRICS) for seed in range(RUNS))
        drawn = pd.concat(Parallel(-1)(jobs))
        means = drawn.groupby("metric").value.mean()
        truth = drawn.metric.map(means.to_dict() | whole.to_dict())
        covered = ((drawn.low <= truth) & (truth <= drawn.high)).astype(float)
        covered = covered.mask(drawn.low.isna())
        columns[f"% covered at {size}"] = 100 * covered.groupby(drawn.metric).mean()
        columns[f"% off at {size}"] = 100 * (means / whole - 1)
    return pd.DataFrame(columns).loc[METRICS].round(1)


if __name__ == "__main__":
    data, tables = np.load(sys.argv[1]), {"doubt": doubt, "coverage": coverage}
    for chosen in sys.argv[2:] or tables:
        print(tables[chosen](data["final"].astype(np.float32), data["labels"]).to_string())
