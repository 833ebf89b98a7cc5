"""What the callbacks share: when to record, and with which recorder."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from tgo.api.observation import Observation
from tgo.api.recorder import Recorder


class EveryFewEpochs:
    """Records before training, after every `every` epochs and after the last.

    It takes the arguments of `tgo.Recorder`, less the model. `seen` has the results afterwards.
    """

    def __init__(
        self,
        loader: Iterable[Any],
        layers: Sequence[str] | None = None,
        *,
        every: int = 1,
        **options: Any,
    ) -> None:
        self.loader, self.layers, self.every, self.options = loader, layers, every, options
        self.recorder: Recorder | None = None  # stays None in all processes but the first
        self.seen: Observation | None = None
        self._latest = 0.0

    def _begin(
        self, model: torch.nn.Module, epoch: float, resumed: bool, log: Callable[..., object]
    ) -> None:
        options: dict[str, Any] = {"log": log, "resume": resumed} | self.options
        self.recorder, self._latest = Recorder(model, self.loader, self.layers, **options), epoch
        if not resumed:
            self.recorder.record(epoch)

    def _epoch_ended(self, epoch: float, last: bool = False) -> None:
        if self.recorder and epoch > self._latest and (last or round(epoch) % self.every == 0):
            self.recorder.record(epoch)
            self._latest = epoch

    def _end(self, epoch: float) -> None:
        self._epoch_ended(epoch, last=True)
        if self.recorder and self.recorder.epochs:
            self.seen = self.recorder.finish()
