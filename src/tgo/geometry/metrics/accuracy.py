"""How well simple classifiers read the class from a layer, on images they were not fitted on.

Every class counts alike, however many images it has, except under the paper's protocol.
"""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from tgo.formats.metric_info import SHARE
from tgo.geometry.backend import (
    to_numpy,
)
from tgo.geometry.cloud import Cloud
from tgo.geometry.estimate import Estimate, PerClass, Undefined
from tgo.geometry.intervals import CROSS_VALIDATED, accuracy_interval, wilson
from tgo.geometry.neighbors import nearest
from tgo.geometry.registry import metric
from tgo.geometry.sample import Sample
from tgo.geometry.spectrum import pieces, single, squared_norms
from tgo.geometry.uncertainty import compute_squared_influences

TEMPERATURE = 0.07


@metric(
    "Probe accuracy",
    changes_with=("order", "rotation"),
    needs_classes=True,
    better="higher",
    bounds=SHARE,
    tier="overview",
    supports_array_api=True,
)
def probe_accuracy(cloud: Cloud) -> Estimate:
    """How often a linear classifier names the right class of an image that it has not seen.

    It is fitted on the training split if that is given, and otherwise on folds of the sample.
    """
    probe = cloud.probe
    inflation = CROSS_VALIDATED if probe.cross_validated else 1
    estimate = _accuracy(cloud, probe.tested, probe.guesses, inflation)
    if probe.cross_validated or not cloud.options.balanced:
        return estimate
    # It chooses among the classes that it was fitted on, also those that these images lack.
    return replace(estimate, chance=lambda: 1 / len(probe.folds[0].classes))


@metric(
    "Nearest-centroid accuracy",
    needs_classes=True,
    better="higher",
    bounds=SHARE,
    tier="summary",
    supports_array_api=True,
)
def centroid_accuracy(cloud: Cloud) -> Estimate:
    """How often an image lies nearest to its own class's mean, taken without it.

    With groups, the means are taken without the image's fold.
    """
    if cloud.sample.groups:
        return _accuracy(cloud, *_classify_by_held_out_means(cloud), CROSS_VALIDATED)
    rows = cloud.sample.testable
    codes, counts = cloud.sample.codes[rows], cloud.sample.counts
    points = cloud.centred if len(rows) == cloud.size else cloud.centred[rows]
    first, second = nearest(cloud.means, (1, 2), points)[0].T
    rival = np.where(first == codes, second, first)
    to_own = cloud.residual_norms[rows] * (counts[codes] / (counts[codes] - 1)) ** 2
    to_rival = np.concatenate(
        [squared_norms(points[p] - cloud.means[rival[p]]) for p in pieces(points)]
    )
    guesses = np.where(to_own < to_rival, codes, rival)
    return _accuracy(cloud, rows, guesses, CROSS_VALIDATED)


@metric(
    "kNN accuracy",
    changes_with=("shift",),
    needs_classes=True,
    uses_neighbors=True,
    better="higher",
    bounds=SHARE,
    tier="summary",
    source="Caron et al., 2021",
    supports_array_api=True,
)
def knn_accuracy(cloud: Cloud) -> Estimate:
    """How often a vote among an image's 20 most similar others names its class.

    This is DINO's rule (Caron et al., 2021): each vote has the weight exp(cosine/0.07).
    """
    rows, codes = cloud.sample.testable, cloud.sample.codes
    if (alike := cloud.graphs[1]) is None:
        row = to_numpy(cloud.points.any(axis=1)).argmin()
        raise Undefined(f"row {row} is all zeros and has no cosine similarity")
    # On the unit sphere, distance² = 2 − 2 cosine.
    voters, weights = codes[alike.found], np.exp(-alike.squares / (2 * TEMPERATURE))
    support = np.einsum("nij,nj->ni", voters[:, :, None] == voters[:, None, :], weights)
    guesses = voters[np.arange(cloud.size), support.argmax(axis=1)]
    return _accuracy(cloud, rows, guesses[rows], CROSS_VALIDATED)


def _classify_by_held_out_means(cloud: Cloud) -> tuple[np.ndarray, np.ndarray]:
    """Return the tested rows, and for each the class of the nearest mean of the other folds."""
    sample, predictions = cloud.sample, []
    for fitted, tested in sample.folds:
        classes = np.unique(sample.codes[fitted])
        means = cloud.compute_held_out_means(sample.fold_indices[tested[0]])[classes]
        predictions.append(classes[nearest(means, [1], cloud.centred[tested]).found[:, 0]])
    return np.concatenate([tested for _, tested in sample.folds]), np.concatenate(predictions)


def _estimate_design_effect(sample: Sample, influence: np.ndarray, unit: np.ndarray) -> float:
    """Return by how much groups inflate the variance of an accuracy, with Student's factor.

    Without errors, the data cannot show whether a group's predictions fail together. One
    pseudo-error, which would repeat throughout its group, makes that the assumption.

    Args:
        influence: Each row's influence on the accuracy, of shape (sample_count,).
        unit: Per class, by how much one error lowers the accuracy.
    """
    if (groups := sample.groups) is None:
        return 1.0
    class_variances = unit**2 * sample.counts
    group_size = np.average(sample.counts / groups.effective_counts, weights=class_variances)
    pseudo_variance = unit.max() ** 2 * group_size
    grouped = compute_squared_influences(sample, influence).sum() + pseudo_variance * group_size
    ratio = grouped / (influence @ influence + pseudo_variance)
    return float(max(1, ratio) * groups.compute_student_factor())


def _accuracy(cloud: Cloud, rows: np.ndarray, guesses: np.ndarray, inflation: float) -> Estimate:
    """Chance is the best score that a blind guess can get."""
    codes, balanced = cloud.sample.codes[rows], cloud.options.balanced
    correct = guesses == codes
    tested = np.bincount(codes, minlength=cloud.sample.classes)
    hits = np.bincount(codes, correct, minlength=cloud.sample.classes)
    used = tested > 0
    recall = hits / np.where(used, tested, np.nan)
    weights = (used if balanced else tested) / (used if balanced else tested).sum()

    unit = weights / np.maximum(tested, 1)
    influence = np.zeros(cloud.size)
    influence[rows] = (correct - recall[codes]) * unit[codes]
    design_effect = cache(partial(_estimate_design_effect, cloud.sample, influence, unit))

    def compute_interval() -> tuple[float, float]:
        factor = inflation * design_effect()
        return accuracy_interval(hits[used], tested[used], weights[used], factor)

    notes = np.where(used, "", "too few images to test")
    per_class = PerClass(
        recall, tested, notes, lambda: wilson(recall, np.maximum(tested, 1) / design_effect())
    )
    remarks = [per_class.left_out(), "" if cloud.options.drops_copies else _copies_note(cloud)]
    if np.ptp(tested[used]):
        remarks.append("balanced: the mean over classes" if balanced else "not balanced")
    return Estimate(
        recall[used].mean() if balanced else correct.mean(),
        interval=compute_interval,
        chance=lambda: weights.max(),
        n=len(rows),
        note="; ".join(filter(None, remarks)),
        per_class=per_class,
        influence=lambda: influence * np.sqrt(inflation),
    )


def _copies_note(cloud: Cloud) -> str:
    # Rounded, because a GPU may sum two equal rows in different orders.
    norms = single(cloud.norms, cloud.norms.max())
    _, groups, counts = np.unique(norms, return_inverse=True, return_counts=True)
    suspects = np.ascontiguousarray(to_numpy(cloud.centred[counts[groups] > 1]))
    copies = len(suspects) - len({row.tobytes() for row in suspects})
    return f"exact copies of other rows ({copies}) can flatter this" if copies else ""
