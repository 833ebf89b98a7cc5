"""Summaries of a covariance's eigenvalues, for pooled features and for tokens alike."""

import numpy as np

FLOOR = 1e-12


def entropy(values: np.ndarray) -> float:
    shares = values[values > 0] / values.sum()
    return float(shares @ np.log(1 / shares))


def stable_rank(values: np.ndarray) -> float:
    return float(values.sum() / values.max())


def participation_ratio(values: np.ndarray) -> float:
    return float(1 / np.sum((values / values.sum()) ** 2))


def flatness(values: np.ndarray) -> float:
    floored = np.maximum(values, FLOOR)
    return float(np.exp(np.log(floored).mean()) / floored.mean())
