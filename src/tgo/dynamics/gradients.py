"""The geometry of per-image gradients, all of which follows from their Gram matrix K."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

import numpy as np
import torch
from scipy.special import stdtrit

from tgo.adapters.adapter import Tap
from tgo.adapters.inside import Inside
from tgo.dynamics.loss import Loss, Weights
from tgo.dynamics.per_image import per_image_gradients
from tgo.geometry.estimate import Estimate, Undefined
from tgo.geometry.intervals import mean_over_images
from tgo.geometry.stacks import Moments
from tgo.models.cpu import gram

JACKKNIFE_GROUPS = 16

Groups = Mapping[str, Collection[str]]  # the weights' names, by layer


def gram_matrices(loss: Loss, groups: Groups) -> dict[str, np.ndarray]:
    grams = {layer: np.zeros((len(loss), len(loss))) for layer in groups}
    for name, gradients in per_image_gradients(loss, Loss.of_images):
        product = gram(gradients[None]).cpu().numpy()
        del gradients  # before the next weight's are formed
        for layer in (layer for layer, names in groups.items() if name in names):
            grams[layer] += product
    return grams


def from_gram(metric: str, products: np.ndarray, labels: np.ndarray) -> Estimate:
    """With a jackknife over groups of images."""
    if not products.diagonal().any():
        raise Undefined("no gradient reaches these weights")
    balanced = not np.ptp(counts := np.unique(labels, return_counts=True)[1]) and counts[0] > 2
    statistics: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
        "gradient_snr": partial(_signal_to_noise, balanced=balanced),
        "gradient_within": partial(_agreement, same=True),
        "gradient_between": partial(_agreement, same=False),
        "gradient_participation_ratio": _participation_ratio,
    }
    statistic, count = statistics[metric], min(JACKKNIFE_GROUPS, len(labels))
    value = statistic(products, labels)

    def interval() -> tuple[float, float]:
        group = np.argsort(np.argsort(labels, kind="stable")) % count  # spreads each class out
        kept = (np.flatnonzero(group != left_out) for left_out in range(count))
        again = [statistic(products[np.ix_(rows, rows)], labels[rows]) for rows in kept]
        margin = stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * np.var(again))
        return value - margin, value + margin

    return Estimate(value, interval, n=len(labels))


def fisher_traces(loss: Loss, groups: Groups, seed: int) -> dict[str, Estimate]:
    """E‖∇ ln p(ŷ)‖² over ŷ ~ p is E‖∇ Σ_c s_c √p_c ln p_c‖² over random signs s: less noisy."""
    width = loss.logits(loss.weights, slice(0, 1)).shape[1]
    generator = torch.Generator().manual_seed(seed)
    signs = torch.randint(2, (len(loss), width), generator=generator).to(loss.device) * 2 - 1

    def objective(loss: Loss, weights: Weights, rows: slice) -> torch.Tensor:
        logs = loss.logits(weights, rows).log_softmax(1)
        return (signs[rows] * (logs.detach() / 2).exp() * logs).sum(1)

    squares = {layer: np.zeros(len(loss)) for layer in groups}
    for name, gradients in per_image_gradients(loss, objective):
        lengths = torch.linalg.vector_norm(gradients, dim=1).cpu().numpy()
        for layer in (layer for layer, names in groups.items() if name in names):
            squares[layer] += lengths.astype(np.float64) ** 2
    return {layer: mean_over_images(values) for layer, values in squares.items()}


def head_importances(loss: Loss, taps: list[Tap]) -> dict[str, Estimate]:
    """A gate on a head's output o has the derivative Σ o · ∂loss/∂o. Only blocks with heads."""
    found: dict[str, list[torch.Tensor]] = {}
    for rows in loss.batches():
        heads = _Heads(rows.stop - rows.start)
        with heads.watching(taps):
            total = loss.of_images(loss.leaves(), rows).sum()
        outputs = heads.outputs
        gradients = (
            torch.autograd.grad(total, list(outputs.values()), materialize_grads=True)
            if outputs
            else ()
        )
        for (layer, output), gradient in zip(outputs.items(), gradients, strict=True):
            found.setdefault(layer, []).append((output.detach() * gradient).sum((2, 3)).abs().cpu())
    by_image = {layer: torch.cat(parts).double().numpy() for layer, parts in found.items()}
    return {
        layer: mean_over_images(v.mean(axis=1), v.mean(axis=0)) for layer, v in by_image.items()
    }


class _Heads(Inside):
    def __init__(self, images: int) -> None:
        super().__init__()
        self.images = images
        self.outputs: dict[str, torch.Tensor] = {}

    def attention(self, tap: Tap, maps: torch.Tensor, mixed: torch.Tensor | None) -> None:
        if mixed is not None and len(mixed) == self.images:
            self.outputs[tap.name] = mixed


def _signal_to_noise(products: np.ndarray, labels: np.ndarray, balanced: bool) -> float:
    """‖μ‖² comes from products of different images: one with itself would add a floor of 1/n.

    In a balanced draw, two different images are too seldom of one class. There each image's
    product with itself is replaced by its mean product with the rest of its class.
    """
    count, diagonal = len(labels), products.diagonal()
    signal = (products.sum() - diagonal.sum()) / (count * (count - 1))
    if balanced:
        same = labels[:, None] == labels
        kin = ((products * same).sum(axis=1) - diagonal) / np.maximum(same.sum(axis=1) - 1, 1)
        signal = (products.sum() - diagonal.sum() + kin.sum()) / count**2
    if (noise := diagonal.mean() - signal) <= 1e-6 * diagonal.mean():
        raise Undefined("every image has the same gradient")
    return float(signal / noise)


def _agreement(products: np.ndarray, labels: np.ndarray, same: bool) -> float:
    lengths = np.sqrt(products.diagonal())
    pairs = ((labels[:, None] == labels) == same) & np.triu(np.outer(lengths, lengths) > 0, 1)
    if not pairs.any():
        raise Undefined(
            f"no two of the images are of {'one class' if same else 'different classes'}"
        )
    return float(np.mean(products[pairs] / np.outer(lengths, lengths)[pairs]))


def _participation_ratio(products: np.ndarray, labels: np.ndarray) -> float:
    if len(labels) < 4:
        raise Undefined("needs four images")
    centred = (
        products - products.mean(axis=0) - products.mean(axis=1, keepdims=True) + products.mean()
    )
    squared_trace, square = Moments(centred[None], centred.diagonal()[None]).traces()
    if min(squared_trace[0], square[0]) <= 0:
        raise Undefined("too few images to bound the gradients' dimension")
    return float(squared_trace[0] / square[0])
