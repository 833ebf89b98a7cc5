"""The optimisation itself: one epoch of steps, and the held-out mistakes."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm
from timm.optim import param_groups_weight_decay
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from tgo.formats.checkpoints import Spec
from tgo.formats.images import Images
from tgo.models import distributed
from tgo.models.device import autocast, pick_precision, tuned
from tgo.models.inputs import prepared_inputs
from tgo.models.shortcut import unused_tokens_skipped
from tgo.train.augment import draw_crops
from tgo.train.batches import BatchLoader
from tgo.train.cuda_graph import CapturedStep, StepFunction
from tgo.train.params import TrainParams
from tgo.train.schedule import learning_rate

# With fewer steps, compiling takes longer than it saves.
MIN_COMPILED_STEP_COUNT = 20_000


class Trainer:
    """Trains `model` on `images`, one epoch at a time.

    Args:
        scratch: Directory for the decoded held-out images.
        cuda_graph: Whether to capture the step on CUDA.
    """

    def __init__(
        self,
        model: Any,
        spec: Spec,
        images: Images,
        params: TrainParams,
        device: torch.device,
        scratch: Path | None = None,
        cuda_graph: bool = False,
    ) -> None:
        self.spec, self.images, self.params, self.device = spec, images, params, device
        self.batch_size = min(params.batch_size, len(images.train))
        self.steps_per_epoch = len(images.train) // self.batch_size
        self._random: Any = torch if device.type == "cpu" else torch.get_device_module(device)
        self.precision = pick_precision(params.precision, device)
        self.held_out = images.sample[distributed.rank() :: distributed.size()]
        self.held_out_inputs = prepared_inputs(images, self.held_out, spec, scratch)

        self.loader = BatchLoader(images, spec, device)

        is_cuda = device.type == "cuda"
        use_graph = is_cuda and cuda_graph
        stream = torch.cuda.Stream(device) if use_graph else None
        self.model = with_global_batch_norm(model, device, distributed.size()).to(device)
        with torch.cuda.stream(stream) if stream else nullcontext():
            is_distributed = torch.distributed.is_initialized()
            replica = DistributedDataParallel(self.model) if is_distributed else self.model
        is_compiled = _is_compiled(params, self.steps_per_epoch, device)
        self.forward: Any = torch.compile(replica) if is_compiled else replica
        # A graph would freeze a Python float at its value during the capture.
        rate = torch.tensor(params.peak_lr, device=device) if is_cuda else params.peak_lr
        self.optimizer = torch.optim.AdamW(
            _decay_groups(self.model, params), rate, fused=True, capturable=use_graph
        )
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == "fp16")
        self.step_fn: StepFunction = (
            CapturedStep(self._run_step, stream) if stream else self._run_step
        )

    @contextmanager
    def tuned(self) -> Iterator[None]:
        with unused_tokens_skipped(self.model), tuned(self.model, self.precision):
            yield

    def random_state(self) -> str:
        return bytes(self._random.get_rng_state().tolist()).hex()

    def epoch(self, epoch: int, done: int = 0, random: str = "") -> Iterator[torch.Tensor]:
        """Yields this process's share of each step's loss, left on the device: no waiting.

        It can go on after `done` steps, from the `random_state` at that time.
        """
        params, device = self.params, self.device
        # Seeded per epoch, so that a resumed run draws what an unbroken one would.
        rng = np.random.default_rng([params.seed, epoch])
        torch.manual_seed(int(rng.integers(2**62)) + distributed.rank())
        shape = (self.steps_per_epoch, self.batch_size)
        rows = rng.permutation(self.images.train)[: shape[0] * shape[1]].reshape(shape)
        heights, widths, _ = self.images.shapes[rows.ravel()].T
        maps = draw_crops(widths / heights, params.min_crop, params.flip, rng).unflatten(0, shape)
        # Every process draws the same global batches, and keeps its own part of each.
        rows, maps = distributed.my_columns(rows[done:]), distributed.my_columns(maps[done:])
        targets = torch.from_numpy(self.images.targets[rows]).to(device)
        if random:
            self._random.set_rng_state(torch.tensor([*bytes.fromhex(random)], dtype=torch.uint8))

        self.model.train()
        for batch_index, pixels in enumerate(self.loader.iter_batches(rows, maps)):
            self._set_learning_rate(epoch * self.steps_per_epoch + done + batch_index)
            yield self.step_fn(pixels, targets[batch_index]) * (len(pixels) / self.batch_size)

    def _set_learning_rate(self, step: int) -> None:
        rate = learning_rate(self.params, step, self.steps_per_epoch)
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], torch.Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate

    def _run_step(self, pixels: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Update the model on this process's part of a batch, and return its mean loss.

        Args:
            pixels: Values up to 255, of shape (image_count, 3, image_size, image_size).
            targets: Class indices, of shape (image_count,).
        """
        inputs = self.held_out_inputs.preprocessing.normalise(pixels)
        with autocast(self.device, self.precision):
            logits = self.forward(inputs)
            loss = cross_entropy(logits, targets, label_smoothing=self.params.label_smoothing)
        # DDP averages over processes, whose parts of the batch may differ in size.
        weight = len(pixels) / self.batch_size * distributed.size()
        self.scaler.scale(loss * weight).backward()
        if self.params.clip:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.params.clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss.detach()

    @torch.no_grad()
    def mistakes(self) -> list[int]:
        """Positions in the analysis sample."""
        self.model.eval()
        guesses = [torch.zeros(0, device=self.device)]
        with autocast(self.device, self.precision):
            inputs = self.held_out_inputs.batches(self.device)
            guesses += [self.model(batch).argmax(1) for batch in inputs]
        labels = torch.from_numpy(self.images.labels[self.held_out]).to(self.device)
        wrong = torch.zeros(len(self.images.sample), device=self.device)
        wrong[distributed.rank() :: distributed.size()] = torch.cat(guesses) != labels
        return list(distributed.summed(wrong).nonzero()[:, 0].tolist())


def with_global_batch_norm(model: Any, device: torch.device, processes: int) -> Any:
    """On several GPUs, makes batch norm see the whole batch. Only CUDA can.

    By timm's conversion: torch's would drop the activation that timm fuses into its norms.
    """
    return convert_sync_batchnorm(model) if device.type == "cuda" and processes > 1 else model


def _is_compiled(params: TrainParams, steps_per_epoch: int, device: torch.device) -> bool:
    """Resolve `train.compile`. `auto` depends on the step count, never on a timing."""
    if params.compile != "auto":
        return params.compile
    if device.type != "cuda" or params.epochs * steps_per_epoch < MIN_COMPILED_STEP_COUNT:
        return False
    try:
        torch.compile(lambda values: values + 1)(torch.zeros(2, device=device))
    except RuntimeError as error:  # Triton needs a recent GPU and a C compiler
        distributed.say_once(f"Training runs without torch.compile: {str(error).splitlines()[0]}")
        return False
    return True


def _decay_groups(model: torch.nn.Module, params: TrainParams) -> list[dict[str, Any]]:
    if params.decay == "all":
        return [{"params": list(model.parameters()), "weight_decay": params.weight_decay}]
    return list(param_groups_weight_decay(model, params.weight_decay))
