"""The curvature of the loss, and the way between two checkpoints."""

from collections.abc import Mapping
from itertools import islice

import numpy as np
import torch
from scipy.special import stdtrit

from tgo.dynamics.gradients import Groups
from tgo.dynamics.hessian import Hessian, lanczos
from tgo.dynamics.loss import Loss, Weights
from tgo.geometry.estimate import Estimate, Undefined
from tgo.geometry.intervals import Z, mean_over_images

TOLERANCE = 0.01
MOST_STEPS = 100
PROBE_BYTES = 2**28  # of probes that share one graph
WAY = (0.0, 0.25, 0.5, 0.75, 1.0)


def top_eigenvalue(hessian: Hessian, generator: torch.Generator) -> Estimate:
    """Its interval is over images: λ is the mean of their curvatures along its eigenvector."""
    loss = hessian.loss
    for ritz in islice(lanczos(hessian, _signs(hessian, generator)), MOST_STEPS):
        value, residual = float(ritz.values[-1]), float(ritz.residuals[-1])
        if residual <= TOLERANCE * abs(value) and len(ritz.values) > 2:
            break
    if residual > TOLERANCE * np.abs(ritz.values).max():
        raise Undefined(f"Lanczos had not settled after {MOST_STEPS} steps")

    def interval() -> tuple[float, float]:
        direction = sum(float(share) * v for share, v in zip(ritz.top, ritz.basis, strict=False))
        assert isinstance(direction, torch.Tensor)
        length = 0.1 / np.sqrt(max(abs(value), 1.0))  # raises the loss by about 0.005
        step = loss.unflatten(direction * (length / direction.norm()))
        curvatures = 2 * _rise(loss, step, loss.at(loss.weights)) / length**2
        margin = Z * curvatures.std(ddof=1) / np.sqrt(len(loss))
        return max(value - margin, min(value, 0)), value + margin + residual

    return Estimate(value, interval, n=len(loss))


def spectrum(hessian: Hessian, generator: torch.Generator, steps: int) -> Estimate:
    """The lowest value found. Its matrix has all of them, and their shares of the spectrum."""
    *_, ritz = islice(lanczos(hessian, _signs(hessian, generator)), steps)
    lowest, nodes = float(ritz.values[0]), np.stack([ritz.values, ritz.weights])
    note = f"the interval is the residual bound after {len(ritz.values)} steps"
    return Estimate(
        lowest,
        lambda: (lowest - ritz.residuals[0], lowest),
        None,
        len(hessian.loss),
        note,
        matrix=nodes,
    )


def traces(
    hessian: Hessian, groups: Groups, generator: torch.Generator, probes: int
) -> dict[str, Estimate]:
    """Hutchinson's estimate vᵀHv. Its part in one block's weights estimates that block's trace."""
    found: dict[str, list[float]] = {layer: [] for layer in groups}
    at_once = max(1, PROBE_BYTES // (4 * hessian.size), hessian.max_vector_count)
    for start in range(0, probes, at_once):
        vectors = [_signs(hessian, generator) for _ in range(min(at_once, probes - start))]
        for vector, product in zip(vectors, hessian.times(vectors), strict=True):
            terms = hessian.loss.unflatten(vector * product)
            sums = torch.stack([term.sum() for term in terms.values()]).tolist()
            parts = dict(zip(terms, sums, strict=True))
            for layer, names in groups.items():
                found[layer].append(sum(parts[name] for name in names))
    return {layer: _over_draws(values, len(hessian.loss)) for layer, values in found.items()}


def sharpness(loss: Loss, generator: torch.Generator, noise: float, pairs: int) -> Estimate:
    """Opposite draws cancel the gradient's part, which would swamp the curvature's."""
    here, rises = loss.at(loss.weights), []
    for _ in range(pairs):
        shake = {
            name: noise * weight.abs() * torch.randn(weight.shape, generator=generator).to(weight)
            for name, weight in loss.weights.items()
        }
        rises.append(float(_rise(loss, shake, here).mean()))
    return _over_draws(rises, len(loss))


def weight_changes(loss: Loss, before: Weights, groups: Groups) -> dict[str, float]:
    def length(parts: Mapping[str, torch.Tensor], layer: str) -> float:
        return float(np.sqrt(sum(float(parts[name].square().sum()) for name in groups[layer])))

    moves = {name: weight - before[name].to(weight) for name, weight in loss.weights.items()}
    return {layer: length(moves, layer) / (length(before, layer) or np.nan) for layer in groups}


def barrier(loss: Loss, before: Weights) -> Estimate:
    """Batch norms' statistics move along with the weights. The matrix has the loss on the way."""
    now = {
        name: t
        for name, t in (loss.weights | loss.buffers).items()
        if name in before and t.is_floating_point()
    }
    points = ({name: before[name].to(t).lerp(t, share) for name, t in now.items()} for share in WAY)
    losses = np.array([loss.at(loss.weights | point).numpy() for point in points])
    shares = np.array(WAY)[1:-1, None]
    above = losses[1:-1] - (1 - shares) * losses[0] - shares * losses[-1]
    return mean_over_images(
        above[above.mean(axis=1).argmax()], np.stack([WAY, losses.mean(axis=1)])
    )


def _rise(loss: Loss, step: Weights, here: torch.Tensor) -> np.ndarray:
    """Each image's mean rise in loss, a step forward and a step back."""
    ends = (loss.at({n: w + sign * step[n] for n, w in loss.weights.items()}) for sign in (1, -1))
    return np.asarray(sum(ends) / 2 - here)


def _signs(hessian: Hessian, generator: torch.Generator) -> torch.Tensor:
    bits = torch.randint(2, (hessian.size,), generator=generator, dtype=torch.int8)
    return bits.to(hessian.loss.device).float() * 2 - 1


def _over_draws(values: list[float], images: int) -> Estimate:
    mean = float(np.mean(values))
    margin = stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(len(values))
    note = f"the interval is over {len(values)} random directions, on these images"
    return Estimate(mean, lambda: (mean - margin, mean + margin), n=images, note=note)
