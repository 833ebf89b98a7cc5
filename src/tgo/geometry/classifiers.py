"""Linear classifiers on standardised rows. Each returns weights and intercepts."""

import numpy as np
from scipy.optimize import minimize

from tgo.geometry.backend import (
    Array,
    get_namespace,
    sum_by_segment,
    to_device_of,
    to_numpy,
)
from tgo.geometry.spectrum import Scatter, Spectrum, squared_norms

PENALTIES = np.logspace(-4, 2, 25)  # tried by the ridge, per training row

Linear = tuple[Array, Array]


def row_weights(codes: np.ndarray, balanced: bool) -> np.ndarray:
    """With a mean of 1. Balanced, every class has the same total."""
    counts = np.bincount(codes)
    return (len(codes) / (len(counts) * counts))[codes] if balanced else np.ones(len(codes))


def ridge(rows: Array, codes: np.ndarray, penalty: float | None, balanced: bool) -> Linear:
    """Weighted least squares on one-hot labels. It changes the rows."""
    weights = row_weights(codes, balanced)
    centre = to_device_of(rows, weights) @ rows / len(rows)
    if np.ptp(weights):
        rows -= centre
        rows *= to_device_of(rows, np.sqrt(weights)[:, None])
    counts = np.bincount(codes, weights)
    class_weights = counts / np.bincount(codes)
    sums = sum_by_segment(rows, codes, len(counts)).T * to_device_of(rows, np.sqrt(class_weights))
    coefficients = solve_ridge(Spectrum(rows), sums, counts, penalty)
    return coefficients, to_device_of(rows, counts / len(rows)) - centre @ coefficients


def solve_ridge(spectrum: Scatter, sums: Array, counts: np.ndarray, penalty: float | None) -> Array:
    """The coefficients for centred rows, from each class's sum of them, XᵀY, and its size.

    With no penalty λ given, generalised cross-validation (Golub, Heath and Wahba, 1979) picks the
    one with the least RSS/(n − df)². Along a principal axis with scatter s and a = vᵀXᵀY, the fit
    explains ‖a‖²(s + 2λ)/(s + λ)² of the total, and uses s/(s + λ) degrees of freedom.
    """
    if penalty is not None and spectrum.tall:
        diagonal = np.arange(len(sums))
        spectrum.gram[diagonal, diagonal] += penalty
        return get_namespace(sums).linalg.solve(spectrum.gram, sums)

    values, aligned = spectrum.values, spectrum.axes.T @ sums
    if penalty is None:
        size = counts.sum()
        total, trials = counts @ (1 - counts / size), size * PENALTIES[:, None]
        explained = (values + 2 * trials) / (values + trials) ** 2 @ squared_norms(aligned)
        freedom = size - 1 - (values / (values + trials)).sum(axis=1)
        penalty = trials[np.argmin((total - explained) / freedom**2), 0]
    return spectrum.axes @ (aligned / to_device_of(aligned, (values + penalty)[:, None]))


def logistic(rows: Array, codes: np.ndarray, balanced: bool) -> Linear:
    """Multinomial logistic regression with an L2 penalty of ½‖W‖², by L-BFGS.

    It runs on principal axes scaled to even out the curvature, which takes far fewer steps.
    """
    size, classes = len(rows), codes.max() + 1
    spectrum = Spectrum(rows)
    curvature = 0.1 / classes  # about p(1 − p), averaged over rows, once the fit is good
    scales = 1 / np.sqrt(curvature * np.append(spectrum.values, size) + 1)
    xp = get_namespace(rows)
    # The last column is the intercept's.
    design = xp.ones((size, len(scales)), dtype=xp.float32, device=rows.device)
    design[:, :-1] = spectrum.basis() * spectrum.singular_values
    design *= to_device_of(rows, scales)
    decay = to_device_of(rows, np.append(scales[:-1] ** 2, 0))
    truth = to_device_of(rows, codes), to_device_of(rows, np.arange(size))
    share = to_device_of(rows, row_weights(codes, balanced))

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = to_device_of(rows, flat.reshape(classes, -1))
        scores = xp.astype(weights, xp.float32) @ design.T
        scores -= xp.max(scores, axis=0)
        loss = -xp.matmul(scores[truth], share)
        xp.clip(scores, min=-50, out=scores)  # smaller ones turn subnormal, which is slow
        totals = xp.exp(scores, out=scores).sum(axis=0)
        loss += xp.matmul(xp.log(totals), share) + 0.5 * (weights**2 @ decay).sum()
        scores *= xp.astype(share / totals, xp.float32)
        scores[truth] = xp.astype(scores[truth] - share, xp.float32)
        return float(loss), to_numpy(scores @ design + weights * decay).ravel()

    start = np.zeros(classes * len(scales))
    limits = {"maxiter": 1000, "maxcor": 5, "ftol": 1e-4}
    fitted = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=limits).x
    weights = to_device_of(rows, (fitted.reshape(classes, -1) * scales).T)
    return spectrum.axes @ weights[:-1], weights[-1]
