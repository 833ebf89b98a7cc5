"""A callback for Lightning's Trainer."""

from collections.abc import Iterable, Sequence
from typing import Any

from lightning.pytorch import Callback
from torch import nn

from tgo.adapters.adapter import Adapter, adapt
from tgo.api.callbacks.schedule import EveryFewEpochs
from tgo.errors import TgoError, listing


class LightningCallback(EveryFewEpochs, Callback):
    """`part` names the submodule to observe. Without it or `layers`, that is the only one from
    timm, torchvision or transformers. The main metrics go to the trainer's loggers."""

    def __init__(
        self,
        loader: Iterable[Any],
        layers: Sequence[str] | None = None,
        *,
        part: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(loader, layers, **options)
        self.part, self._finished = part, 0

    def on_train_start(self, trainer: Any, pl_module: nn.Module) -> None:
        def log(values: dict[str, float]) -> None:
            for logger in trainer.loggers:
                logger.log_metrics(values, step=trainer.global_step)

        self._finished = trainer.current_epoch
        if trainer.is_global_zero:
            self._begin(self._observed(pl_module), self._finished, trainer.global_step > 0, log)

    def on_train_epoch_end(self, trainer: Any, pl_module: nn.Module) -> None:
        self._finished = trainer.current_epoch + 1
        self._epoch_ended(self._finished)

    def on_train_end(self, trainer: Any, pl_module: nn.Module) -> None:
        self._end(self._finished)

    def _observed(self, module: nn.Module) -> nn.Module:
        if self.part or self.layers:
            return module.get_submodule(self.part or "")
        known = {n: m for n, m in module.named_children() if type(adapt(m)) is not Adapter}
        if len(known) != 1:
            raise TgoError(
                "Say which part of the LightningModule to observe, with part= or layers=. It has: "
                f"{listing(name for name, _ in module.named_children())}."
            )
        return known.popitem()[1]
