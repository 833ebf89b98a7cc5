"""How likely each label is to be wrong, from the probe's held-out scores.

The scores, the distances to the class means and the classes' sizes become class probabilities p by
one softmax, whose weights are fitted to the labels along with a share of uniform noise. Then EM
estimates how often each class c is given each label y, T[c, y], and a label's doubt is
1 − p_y T[y, y]/Σ p_c T[c, y].
This is the noise model of Goldberger and Ben-Reuven (2017), on fixed features.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from tgo.geometry.backend import (
    Array,
    find_top_k,
    get_chunk_size,
    get_max_workers,
    get_namespace,
    sum_by_segment,
    sum_squares,
    to_device_of,
    to_float64,
    to_numpy,
)
from tgo.geometry.cloud import Cloud
from tgo.geometry.spectrum import runs
from tgo.geometry.suspects import limit_suspects
from tgo.geometry.threads import map_threads

# Other classes that are considered for each image. With few, the fit underrates how many labels
# are wrong, so there are as many as the budget allows.
FEWEST_RIVALS, MOST_RIVALS, RIVALS_IN_ALL = 20, 100, 2**21
PRIOR_IMAGES = 50  # per class, that hold T towards uniform noise
EM_ROUNDS = 8
FITTED_ROWS = 5000
# A probe learns labels that are wrong in a pattern, and a soft p then explains them away. So
# sharper ones are tried too. Where classes lie far apart, a soft p also predicts the labels just as
# well as a sharp p with a few wrong ones, so the sharpest that is not clearly worse is kept.
SHARPER = (1, 2, 4)
AS_GOOD = 1  # in log likelihood
MIN_NOISE_LOGIT = -9
MIN_NOISE_EVIDENCE = 5  # gain in log likelihood from allowing noise; p < 0.001 without any


class Judged(NamedTuple):
    """Of the tested rows, in their order."""

    margin: np.ndarray  # the label's probability less that of the likeliest other class
    doubt: np.ndarray


def judge_labels(cloud: Cloud) -> Judged:
    candidates, scores = _candidates(cloud)
    xp = get_namespace(scores)
    evidence = xp.stack([scores, _nearness(cloud, cloud.probe.tested, candidates)])
    evidence -= evidence.mean(axis=2, keepdims=True)
    evidence /= xp.std(evidence, axis=(1, 2), keepdims=True) + 1e-300
    classes = max(int(candidates.max()) + 1, cloud.sample.classes)
    # The probe weighs all classes alike, which a rare class's label must not be judged by.
    counts = np.bincount(to_numpy(candidates[:, 0]), minlength=classes)
    sizes = to_device_of(scores, np.log(np.maximum(counts, 1)))[candidates]
    some = slice(None, None, 1 + len(scores) // FITTED_ROWS)
    steps: list[Callable[[], Any]] = [
        partial(_Pairs.of, candidates, classes),
        partial(_calibrate, evidence[:, some], sizes[some], classes),
        partial(_calibrate, evidence[:, some], sizes[some], classes, MIN_NOISE_LOGIT),
        partial(_calibrate, evidence[:1, some], xp.zeros_like(sizes[some]), classes),
    ]
    pairs, noisy, noiseless, probe_only = map_threads(lambda step: step(), steps)
    by_probe = _compute_softmax(evidence[0] * probe_only.weights[0])
    margin = to_numpy(by_probe[:, 0] - xp.max(by_probe[:, 1:], axis=1))

    logits = xp.tensordot(to_device_of(evidence, noisy.weights), evidence, axes=1)
    fits = map_threads(
        lambda sharper: _posterior(_compute_softmax(sharper * logits + sizes), pairs, noisy.noise),
        SHARPER,
        get_max_workers(logits),
    )
    likelihoods = np.array([likelihood for likelihood, _ in fits])
    as_good = (likelihoods >= likelihoods.max(axis=0) - AS_GOOD).any(axis=1)
    doubts = fits[np.flatnonzero(as_good)[-1]][1]

    group_size = cloud.size / cloud.sample.groups.count if cloud.sample.groups else 1
    unit_count = min(len(sizes[some]), len(scores) / group_size)
    has_noise = unit_count * (noiseless.loss - noisy.loss) > MIN_NOISE_EVIDENCE
    score_margins = to_numpy(scores[:, 0] - xp.max(scores[:, 1:], axis=1))
    labels = cloud.sample.codes[cloud.probe.tested]
    group_ids = cloud.sample.group_ids
    group_ids = None if group_ids is None else group_ids[cloud.probe.tested]
    return Judged(margin, limit_suspects(doubts, score_margins, labels, group_ids, has_noise))


def _compute_softmax(logits: Array) -> Array:
    """Normalize each row of a 2-D array. SciPy's softmax does not take tensors by default."""
    xp = get_namespace(logits)
    weights = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def _candidates(cloud: Cloud) -> tuple[Array, Array]:
    """Rows × candidates: the label and then its strongest rivals, and the probe's scores."""
    xp, found, values = get_namespace(cloud.centred), [], []
    wanted = int(np.clip(RIVALS_IN_ALL // cloud.size, FEWEST_RIVALS, MOST_RIVALS))
    count = min(wanted, *(len(fold.classes) - 1 for fold in cloud.probe.folds))
    for rows, classes, scores in cloud.probe.scores():
        own = np.searchsorted(classes, cloud.sample.codes[rows])
        others = -scores
        others[np.arange(len(rows)), own] = np.inf
        rivals = find_top_k(others, count, is_sorted=False)[1]
        columns = xp.concat([to_device_of(rivals, own[:, None]), rivals], axis=1)
        found.append(to_device_of(columns, classes)[columns])
        values.append(xp.take_along_axis(scores, columns, axis=1))
    return xp.concat(found), xp.concat(values)


def _nearness(cloud: Cloud, rows: np.ndarray, candidates: Array) -> Array:
    """Minus the squared distance to each candidate's mean, taken without the row or its group."""
    xp, variances = get_namespace(candidates), sum_squares(cloud.centred, axis=-2)
    precisions = 1 / xp.where(variances > 0, variances, np.inf)
    known = candidates.clip(max=len(cloud.means) - 1)  # the probe may know classes that we lack
    squares = xp.empty_like(candidates, dtype=xp.float64)

    def fill(means: Array, indices: np.ndarray) -> None:
        scaled = means * precisions
        mean_norms = xp.einsum("cd,cd->c", scaled, means)

        def fill_chunk(part: np.ndarray) -> None:
            points = cloud.centred[rows[part]]
            products = xp.take_along_axis(points @ scaled.T, known[part], axis=1)
            squares[part] = (
                (points**2 @ precisions)[:, None] - 2 * products + mean_norms[known[part]]
            )

        step = max(64, get_chunk_size(scaled, 2**18) // max(len(scaled), cloud.width))
        chunks = [indices[run] for run in runs(len(indices), step)]
        map_threads(fill_chunk, chunks, get_max_workers(scaled))

    if cloud.sample.groups:
        fold_indices = cloud.sample.fold_indices[rows]
        for index in np.unique(fold_indices):
            fill(cloud.compute_held_out_means(index), np.flatnonzero(fold_indices == index))
    else:
        fill(cloud.means, np.arange(len(rows)))
        counts = cloud.sample.counts[to_numpy(candidates[:, 0])]
        squares[:, 0] *= to_device_of(squares, (counts / np.maximum(counts - 1, 1)) ** 2)
    return -xp.where(known == candidates, squares, xp.max(squares, axis=1, keepdims=True))


class _Calibration(NamedTuple):
    weights: np.ndarray  # of the kinds of evidence
    noise: float  # the fraction of labels that are drawn at random
    loss: float  # the mean negative log likelihood of the labels


def _calibrate(
    evidence: Array, offsets: Array, classes: int, max_noise_logit: float = 0
) -> _Calibration:
    """Fit the softmax and the noise. By default, at most half of the labels are random."""
    xp = get_namespace(evidence)

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = to_device_of(evidence, values[:-1])
        chances = _compute_softmax(xp.tensordot(weights, evidence, axes=1) + offsets)
        own, noise = to_numpy(chances[:, 0]), expit(values[-1])
        likelihood = (1 - noise) * own + noise / classes
        surprise = to_numpy(evidence[:, :, 0] - xp.einsum("enk,nk->en", evidence, chances))
        slopes = [*(surprise * (1 - noise) * own), (1 / classes - own) * noise * (1 - noise)]
        return -float(np.log(likelihood).mean()), -np.mean(slopes / likelihood, axis=1)

    start = np.append(np.ones(len(evidence)), min(-3, max_noise_logit))
    limits = [(1e-3, 30)] * len(evidence) + [(MIN_NOISE_LOGIT, max_noise_logit)]
    best = minimize(loss_and_gradient, start, jac=True, bounds=limits, tol=1e-5)
    return _Calibration(best.x[:-1], float(expit(best.x[-1])), float(best.fun))


class _Pairs(NamedTuple):
    """T is kept only for the pairs of class and label that some row considers."""

    of_candidates: Array
    true: Array
    is_kept: Array
    classes: int

    @classmethod
    def of(cls, candidates: Array, classes: int) -> Self:
        xp = get_namespace(candidates)
        pairs, pair = xp.unique_inverse(candidates * classes + candidates[:, :1])
        true, label = pairs // classes, pairs % classes
        return cls(pair.reshape(candidates.shape), true, true == label, classes)


def _posterior(chances: Array, pairs: _Pairs, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """The labels' log likelihoods, under T and under uniform noise, and each one's doubt.

    No row counts towards its own T, which therefore cannot foresee a lone wrong label.
    """
    pair, true, is_kept, classes = pairs
    xp, diagonal = get_namespace(chances), to_float64(is_kept)
    posterior, counts = xp.zeros_like(chances), xp.zeros_like(diagonal)
    noise = max(noise, float(1 - chances[:, 0].mean()) / 2)
    for _ in range(EM_ROUNDS + 1):
        prior = PRIOR_IMAGES * (diagonal * (1 - noise) + noise / classes)
        totals = sum_by_segment(counts, true, classes)[true] + PRIOR_IMAGES
        posterior = chances * ((counts + prior)[pair] - posterior) / (totals[pair] - posterior)
        likelihoods = posterior.sum(axis=1)
        posterior /= likelihoods[:, None]
        counts = sum_by_segment(posterior.ravel(), pair.ravel(), len(true))
        noise = max(float(counts[~is_kept].sum() / len(chances)), 1e-9)
    own = chances[:, 0]
    uniform = (1 - noise) * own + noise * (1 - own) / (classes - 1)
    log_likelihoods = xp.log(xp.stack([likelihoods, uniform])).sum(axis=1)
    return to_numpy(log_likelihoods), to_numpy(posterior[:, 1:].sum(axis=1))
