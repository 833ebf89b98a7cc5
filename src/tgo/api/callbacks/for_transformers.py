"""A callback for transformers' Trainer."""

from typing import Any

from transformers import TrainerCallback

from tgo.api.callbacks.schedule import EveryFewEpochs


class TransformersCallback(EveryFewEpochs, TrainerCallback):
    """The main metrics go to the trainer's `state.log_history`."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        def log(values: dict[str, float]) -> None:
            state.log_history.append(values | {"epoch": state.epoch, "step": state.global_step})

        if state.is_world_process_zero:
            self._begin(kwargs["model"], state.epoch or 0, state.global_step > 0, log)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._epoch_ended(state.epoch)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end(state.epoch)
