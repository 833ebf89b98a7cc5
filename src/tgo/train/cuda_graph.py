"""Captures a training step as a CUDA graph, so that one launch replaces a thousand."""

import random
import warnings
from collections.abc import Callable

import numpy as np
import torch

from tgo.errors import TgoError
from tgo.models import distributed

WARMUP_STEP_COUNT = 3
DDP_WARMUP_STEP_COUNT = 11  # DistributedDataParallel times its first ten steps on the host

type StepFunction = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class CapturedStep:
    """Runs `step_fn` eagerly for its first calls, and replays a CUDA graph of it afterwards.

    Warm-up calls are ordinary training steps, and capturing executes nothing, so every call
    updates the model exactly once. A step that a graph cannot reproduce stays eager.

    Args:
        step_fn: Takes inputs and targets of constant shapes, updates the model, returns the loss.
        stream: A non-default stream. A DistributedDataParallel model must be constructed on it.
    """

    def __init__(self, step_fn: StepFunction, stream: torch.cuda.Stream) -> None:
        self.step_fn, self.stream = step_fn, stream
        self.graph: torch.cuda.CUDAGraph | None = None
        self.is_capturable = True
        self.remaining_warmup_count = (
            DDP_WARMUP_STEP_COUNT if torch.distributed.is_initialized() else WARMUP_STEP_COUNT
        )

    def __call__(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Run one step. The next call may overwrite the returned loss."""
        if self.remaining_warmup_count or not self.is_capturable:
            return self._run_eagerly(inputs, targets)
        if self.graph is None:
            self.graph = self._capture_graph(inputs, targets)
        self.static_inputs.copy_(inputs)
        self.static_targets.copy_(targets)
        self.graph.replay()
        return self.static_loss

    def _run_eagerly(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            is_last_warmup = self.remaining_warmup_count == 1
            loss = (self._run_and_inspect if is_last_warmup else self.step_fn)(inputs, targets)
        torch.cuda.current_stream().wait_stream(self.stream)
        self.remaining_warmup_count = max(0, self.remaining_warmup_count - 1)
        return loss

    def _run_and_inspect(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Run one step, and clear `is_capturable` if its control flow may depend on the host.

        A capture fails on a synchronization, and silently freezes a host-side random draw.
        """
        random_state, debug_mode = _get_host_random_state(), torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as records:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                loss = self.step_fn(inputs, targets)
            finally:
                torch.cuda.set_sync_debug_mode(debug_mode)
        has_synchronized = any("called a synchronizing" in str(r.message) for r in records)
        uses_host = has_synchronized or random_state != _get_host_random_state()
        if any(distributed.gathered(uses_host)):
            self.is_capturable = False
            distributed.say_once(
                "Training runs without a CUDA graph: the model synchronizes with the host, or "
                "draws random numbers there."
            )
        return loss

    def _capture_graph(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.cuda.CUDAGraph:
        self.static_inputs, self.static_targets = inputs.clone(), targets.clone()
        graph = torch.cuda.CUDAGraph()
        # "thread_local" lets NCCL's watchdog thread call CUDA during the capture.
        try:
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self.static_loss = self.step_fn(self.static_inputs, self.static_targets)
        except (
            RuntimeError
        ) as error:  # it leaves CUDA's random state unusable, so eager cannot go on
            raise TgoError(
                f"The training step cannot be captured: {str(error).splitlines()[0]} "
                "Set compute.cuda_graph=false."
            ) from error
        return graph


def _get_host_random_state() -> tuple[object, ...]:
    _, numpy_key, numpy_position, *_ = np.random.get_state()
    torch_state = torch.get_rng_state().numpy()
    return random.getstate(), np.asarray(numpy_key).tobytes(), numpy_position, torch_state.tobytes()
