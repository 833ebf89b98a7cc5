"""The one pass over a model and its images, for the stage, the command and the library."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from tgo.adapters.adapter import Adapter, Tap
from tgo.adapters.calls import evaluation_mode, first_tensor
from tgo.adapters.taps import Axes, default_taps, named_taps, settle
from tgo.errors import TgoError
from tgo.extract.attention import Attention
from tgo.extract.params import ExtractParams
from tgo.extract.reducers import PatchShape, Pooled, Reducer, TokenMoments
from tgo.formats.features import Key
from tgo.formats.manifest import Place, in_order
from tgo.models.device import autocast, device_of, pick_precision, tuned, whole_float32
from tgo.models.memory import within_memory
from tgo.models.shortcut import unused_tokens_skipped

EXAMPLES = 6  # images whose attention is rolled out


class Extractor:
    def __init__(
        self,
        adapter: Adapter,
        params: ExtractParams,
        layers: Sequence[str] | None = None,
        axes: Axes = None,
    ) -> None:
        self.adapter, self.params, self.axes = adapter, params, axes
        self.named, self.settled = layers is not None, False
        self._most = self._largest = 0  # images in a batch: the limit, if any, and the most so far
        with torch.no_grad(), evaluation_mode(adapter.model):
            self.taps = default_taps(adapter) if layers is None else named_taps(adapter, layers)

    def places(self) -> dict[str, Place]:
        return in_order({tap.name: tap.role for tap in self.taps})

    def within_memory[T](self, whole_pass: Callable[[], T]) -> T:
        """If the device runs out of memory, the pass starts again with batches half as large."""
        return within_memory(whole_pass, self._halve, "Try the CPU.")

    def _halve(self) -> int:
        self._most, self._largest = self._largest // 2, 0
        return self._most

    @torch.no_grad()
    def extract(
        self, batches: Iterable[torch.Tensor], statistics: bool = True, count: int = EXAMPLES
    ) -> dict[Key, np.ndarray]:
        """The features under the model's present weights. The model is left as it was.

        `count`, the number of images if it is known, spreads the examples over them.
        """
        batches = (part for batch in batches for part in self._split(batch))
        if (first := next(batches, None)) is None:
            raise TgoError("There are no images to extract features from.")
        tokens = statistics and self.params.tokens
        with self._running(), ExitStack() as stack:
            self._settle(first)
            reducers = {tap.name: self._reducers(tap, tokens) for tap in self.taps}
            stack.enter_context(self._hooked(reducers))
            blocks = self._blocks() if statistics and self.params.attention else []
            attention = Attention(
                np.unique(np.linspace(0, count - 1, EXAMPLES).astype(int)).tolist()
            )
            if not (self.named or tokens or blocks or self.params.pooling == "mean"):
                stack.enter_context(unused_tokens_skipped(self.adapter.model))
            for batch in chain([first], batches):
                attention.start_batch(batch)
                with attention.watching(blocks) if blocks else nullcontext():
                    final = self.adapter.forward(batch)
                attention.end_batch(batch)
                for tap in (tap for tap in self.taps if tap.module is None):
                    _reduce(tap, reducers[tap.name], None, None, final)
        found = {
            Key(kind, layer): values
            for layer, own in reducers.items()
            for reducer in own
            for kind, values in reducer.compute().items()
        }
        return found | attention.compute()

    def _split(self, batch: torch.Tensor) -> Sequence[torch.Tensor]:
        parts = batch.split(self._most) if self._most else [batch]
        self._largest = max(self._largest, len(parts[0]))
        return parts

    def _settle(self, example: torch.Tensor) -> None:
        if not self.settled:
            pooling = self.params.pooling
            self.taps = settle(self.adapter, self.taps, example, pooling, self.axes, not self.named)
            self.settled = True

    def _reducers(self, tap: Tap, tokens: bool) -> list[Reducer]:
        return [Pooled(tap), TokenMoments(), PatchShape(tap)] if tokens else [Pooled(tap)]

    def _blocks(self) -> list[Tap]:
        """The layers that may be transformer blocks: sequences that lie in no other such layer."""
        sequences = [t for t in self.taps if t.role in ("block", None) and len(t.axes or "") == 3]
        around = [(t, list(t.module.modules())[1:]) for t in sequences if t.module is not None]
        return [t for t in sequences if not any(t.module in inner for _, inner in around)]

    @contextmanager
    def _running(self) -> Iterator[None]:
        model = self.adapter.model
        precision = pick_precision(self.params.precision, device_of(model))
        with (
            evaluation_mode(model),
            self.adapter.evaluating(),
            tuned(model, precision),
            whole_float32(),
            autocast(device_of(model), precision),
        ):
            yield

    @contextmanager
    def _hooked(self, reducers: dict[str, list[Reducer]]) -> Iterator[None]:
        with ExitStack() as hooks:
            for tap in self.taps:
                if tap.module is not None:
                    hook = partial(_reduce, tap, reducers[tap.name])
                    hooks.enter_context(tap.module.register_forward_hook(hook))
            yield


def _reduce(tap: Tap, reducers: list[Reducer], _module: Any, _inputs: Any, output: Any) -> None:
    tokens = tap.tokens(first_tensor(output))
    with torch.autocast(tokens.device.type, enabled=False):
        for reducer in reducers:
            reducer.update(tokens)
