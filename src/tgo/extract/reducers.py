"""What is kept of a layer's tokens, batch by batch. The tokens themselves never are."""

from typing import Protocol

import numpy as np
import torch

from tgo.adapters.adapter import Tap
from tgo.errors import TgoError
from tgo.formats.features import PER_IMAGE, POOLED
from tgo.models.cpu import gram
from tgo.models.device import to_float64

MAX_COUPLED_TOKENS = 2048  # the matrix has the square of this many entries
# The least eigenvalue of the channels' correlations that float32 products get right.
RESOLVED = 5e-5


class Reducer(Protocol):
    def update(self, tokens: torch.Tensor) -> None:
        """Takes images × tokens × channels, which the model may write over afterwards."""

    def compute(self) -> dict[str, np.ndarray]:
        """Arrays by their kind in the feature store."""


class Rows:
    """Collects a float32 row per image on the host.

    CPU rows go into one growing array: small tensors that outlive their batch would fragment the
    heap. CUDA rows are copied asynchronously to pinned memory, and joined by `all`.
    """

    def __init__(self) -> None:
        self.values, self.count = np.empty(0, np.float32), 0
        self.pending_copies: list[torch.Tensor] = []
        self.stream: torch.cuda.Stream | None = None

    def append(self, rows: torch.Tensor) -> None:
        if rows.is_cuda:
            self.stream = self.stream or torch.cuda.current_stream(rows.device)
            self.pending_copies.append(rows.float().contiguous().to("cpu", non_blocking=True))
            return
        end = self.count + len(rows)
        if end > len(self.values):
            grown = np.empty((2 * end, *rows.shape[1:]), np.float32)
            if self.count:
                grown[: self.count] = self.values[: self.count]
            self.values = grown
        torch.from_numpy(self.values[self.count : end]).copy_(rows)
        self.count = end

    def all(self) -> np.ndarray:
        if self.stream is not None:
            self.stream.synchronize()
            return torch.cat(self.pending_copies).numpy()
        return self.values[: self.count]


class Pooled:
    """Each image's class token, or else the mean of its patches."""

    def __init__(self, tap: Tap) -> None:
        self.tap, self.rows = tap, Rows()

    def update(self, tokens: torch.Tensor) -> None:
        if self.tap.class_token is None:
            self.rows.append(self.tap.patches(tokens).mean(1, dtype=torch.float32))
        else:
            self.rows.append(tokens[:, self.tap.class_token])

    def compute(self) -> dict[str, np.ndarray]:
        rows = self.rows.all()
        if not np.isfinite(rows).all():
            row = np.flatnonzero(~np.isfinite(rows).all(axis=1))[0]
            raise TgoError(f"Layer {self.tap.name} gave NaN or infinity in row {row}.")
        return {POOLED: rows}


class PatchShape:
    """Per image, how alike its patches are and how far the longest stands out."""

    def __init__(self, tap: Tap) -> None:
        self.tap, self.similarity, self.ratio, self.whole = tap, Rows(), Rows(), True

    def update(self, tokens: torch.Tensor) -> None:
        patches = self.tap.patches(tokens).float()
        if (count := patches.shape[1]) < 2:
            self.whole = False
            return
        lengths = torch.linalg.vector_norm(patches, dim=2)
        inverse = torch.where(lengths > 0, 1 / lengths, 0)
        # The sum of all cosines is the squared length of the sum of unit vectors.
        cosines = (inverse[:, None] @ patches).square().sum(2) - (lengths > 0).sum(1, keepdim=True)
        self.similarity.append(cosines / (count * (count - 1)))
        middle = (lengths.median(1).values - lengths.neg().median(1).values) / 2  # lower and upper
        self.ratio.append(torch.where(middle > 0, lengths.amax(1) / middle, 0)[:, None])

    def compute(self) -> dict[str, np.ndarray]:
        found = {"token_similarity": self.similarity, "token_norm_ratio": self.ratio}
        return {PER_IMAGE + kind: rows.all() for kind, rows in found.items() if self.whole}


class TokenMoments:
    """The channels' covariance over all tokens, and the tokens' covariance over channels."""

    def __init__(self) -> None:
        self.images = self.rows = 0
        self.in_float64 = False
        self.coupling: torch.Tensor | None = None

    def update(self, tokens: torch.Tensor) -> None:
        if tokens.shape[1] == 1:
            return
        tokens = tokens.float()
        if not self.images:
            self._start(tokens)
        shifted = tokens - self.origin
        self._add(shifted.reshape(-1, len(self.total)))
        if self.coupling is not None and len(self.coupling) == tokens.shape[1]:
            centred = torch.sub(tokens, tokens.mean(2, keepdim=True), out=shifted)
            self.coupling += to_float64(gram(centred))
        else:  # images of different sizes have no tokens in common
            self.coupling = None
        self.images += len(tokens)

    def compute(self) -> dict[str, np.ndarray]:
        if not self.images:
            return {}
        scatter = self.scatter - torch.outer(self.total, self.total) / self.rows
        spectrum = torch.linalg.eigvalsh(scatter / (self.rows - 1)).flip(0).clamp(min=0)
        reduced = {"token_spectrum": spectrum}
        if self.coupling is not None:
            divisor = self.images * max(1, len(self.total) - 1)
            reduced["token_covariance"] = self.coupling / divisor
        return {kind: values.float().cpu().numpy() for kind, values in reduced.items()}

    def _add(self, rows: torch.Tensor) -> None:
        """In float64 where the first batch shows that rounding would decide the flatness."""
        if not self.in_float64:
            scatter = to_float64(gram(rows[None].mT))
            self.in_float64 = not self.images and _is_nearly_singular(scatter)
        if self.in_float64:
            rows = to_float64(rows)
            scatter = rows.T @ rows
        self.scatter += scatter
        self.total += to_float64(rows.sum(0))
        self.rows += len(rows)

    def _start(self, first: torch.Tensor) -> None:
        _, count, width = first.shape
        # Taken off before the float32 products, or a large mean would swamp the variance.
        self.origin = first.mean((0, 1))
        self.total = to_float64(torch.zeros_like(self.origin))
        self.scatter = self.total.new_zeros(width, width)
        self.coupling = self.total.new_zeros(count, count) if count <= MAX_COUPLED_TOKENS else None


def _is_nearly_singular(scatter: torch.Tensor) -> bool:
    """As after a norm, or in a patch embedding. Channels that never vary do not count."""
    variances = scatter.diagonal()
    margins = torch.where(variances > 0, RESOLVED * variances, -1)
    return bool(torch.linalg.cholesky_ex(scatter - margins.diag()).info)
