"""Trains a model and keeps checkpoints from epoch 0 on."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from tgo.compute import ComputeParams
from tgo.console import progress
from tgo.errors import TgoError
from tgo.formats import checkpoints, images
from tgo.formats.checkpoints import Spec
from tgo.formats.manifest import EpochLog, Time
from tgo.formats.storage import require_space
from tgo.models import distributed
from tgo.models.background import Task, run_in_background
from tgo.models.cpu import freed_memory_kept
from tgo.models.device import pick_device
from tgo.models.memory import is_out_of_memory
from tgo.models.params import ModelParams
from tgo.models.spec import build, resolve
from tgo.train.params import TrainParams
from tgo.train.resume import History, Midway, copy_state, restore_state, save_state
from tgo.train.schedule import checkpoint_steps
from tgo.train.stop import listening
from tgo.train.trainer import Trainer

STEPS_BETWEEN_CHECKS = 100  # reading the loss makes the host wait for the GPU
PENDING_WRITE_COUNT = 3  # an epoch's checkpoint, resume state and message
STATE_COPIES = 6  # two states to resume from, each with the weights and two moments


def run(work: Path) -> None:
    data = images.Images.open(images.FOLDER)
    compute = ComputeParams.load()
    device = pick_device(compute.device)
    try:
        train(data, ModelParams.load(), TrainParams.load(), device, work, compute.cuda_graph)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        # A smaller batch is another recipe, so it is not chosen for the user.
        raise TgoError("The device is out of memory. Lower train.batch_size.") from None


def train(
    data: images.Images,
    model_params: ModelParams,
    params: TrainParams,
    device: torch.device,
    work: Path,
    cuda_graph: bool = False,
) -> None:
    params = params.for_model(model_params.pretrained)
    spec = resolve(model_params, len(data.manifest.classes))
    _check_resolution(spec, data)
    torch.manual_seed(params.seed)
    model = build(spec, model_params.pretrained, params.drop_path if params.epochs else 0.0)
    trainer = Trainer(model, spec, data, params, device, work, cuda_graph)
    with (
        trainer.tuned(),
        freed_memory_kept(),
        listening(device) as should_stop,
        run_in_background(device, PENDING_WRITE_COUNT) as submit_write,
    ):
        history = _run_epochs(trainer, work, should_stop, submit_write)
    if history.midway:
        distributed.wait()
        raise TgoError(
            f"Time is nearly up. Training is saved at step {history.midway.steps} of epoch "
            f"{len(history.log) + 1}, and `dvc repro` goes on from there."
        )
    if distributed.leads():
        checkpoints.CheckpointsManifest(
            spec=spec,
            classes=data.manifest.classes,
            precision=trainer.precision,
            checkpoints=history.checkpoints,
            log=history.log,
            mistakes=history.mistakes,
            params={"model": model_params.model_dump(), "train": params.model_dump()},
        ).write(work / checkpoints.FOLDER / checkpoints.MANIFEST)


def _run_epochs(
    trainer: Trainer,
    work: Path,
    should_stop: Callable[[int], bool],
    submit_write: Callable[[Task], None],
) -> History:
    """Train from the state in `work`. The history is complete once all submitted writes finish."""
    folder, model, params = work / checkpoints.FOLDER, trainer.model, trainer.params
    steps_per_epoch = trainer.steps_per_epoch
    wanted = checkpoint_steps(params, steps_per_epoch)

    history = restore_state(work, trainer)
    if history.checkpoints:
        further = f", and {history.midway.steps} steps" if history.midway else ""
        distributed.say_once(f"Resumed after epoch {len(history.log)} of {params.epochs}{further}.")
    weight_bytes = sum(tensor.nbytes for tensor in model.state_dict().values())
    copies = len(wanted) - len(history.checkpoints) + STATE_COPIES
    require_space(folder, weight_bytes * copies, "The checkpoints")
    distributed.wait()

    def submit_checkpoint(step: int) -> None:
        if distributed.leads():
            time = Time(epoch=round(step / steps_per_epoch, 6), step=step)
            weights = checkpoints.copy_to_host(model.state_dict())
            submit_write(
                lambda: history.checkpoints.append(
                    checkpoints.save_checkpoint(folder, weights, trainer.spec, time)
                )
            )

    def submit_state() -> None:
        if distributed.leads():
            # The copy shares `checkpoints`, which the writes before this one will have completed.
            state, history_copy = (
                copy_state(trainer),
                history.model_copy(update={"log": [*history.log]}),
            )
            submit_write(lambda: save_state(work, state, history_copy))

    if not history.checkpoints:
        submit_checkpoint(0)
    for epoch in range(len(history.log), params.epochs):
        title = f"Epoch {epoch + 1}/{params.epochs}"
        midway, history.midway = history.midway or Midway(), None
        total = torch.tensor(midway.loss * distributed.leads(), device=trainer.device)
        losses = trainer.epoch(epoch, midway.steps, midway.random.get(distributed.rank(), ""))
        left = steps_per_epoch - midway.steps
        shown = progress(losses, title, left) if distributed.leads() else losses
        for step, loss in enumerate(shown, (epoch + 1) * steps_per_epoch - left + 1):
            total += loss
            if step in wanted or step % STEPS_BETWEEN_CHECKS == 0 or step % steps_per_epoch == 0:
                _check_finite(float(distributed.summed(total)), epoch, folder)
            if step in wanted:
                submit_checkpoint(step)
            if should_stop(step) and (done := step % steps_per_epoch):
                history.midway = _get_partial_epoch(trainer, done, total)
                submit_state()
                return history
        mean_loss, history.mistakes = (
            float(distributed.summed(total)) / steps_per_epoch,
            trainer.mistakes(),
        )
        accuracy = (len(trainer.images.sample) - len(history.mistakes)) / len(trainer.images.sample)
        history.log.append(EpochLog(epoch=epoch + 1, loss=mean_loss, held_out_accuracy=accuracy))
        submit_state()
        summary = f"{title}: loss {mean_loss:.3f}, held-out accuracy {accuracy:.3f}"
        submit_write(partial(distributed.say_once, summary))  # only once the epoch is on disk
    return history


def _get_partial_epoch(trainer: Trainer, step_count: int, total_loss: torch.Tensor) -> Midway:
    random = dict(enumerate(distributed.gathered(trainer.random_state())))
    return Midway(steps=step_count, loss=float(distributed.summed(total_loss)), random=random)


def _check_resolution(spec: Spec, data: images.Images) -> None:
    if data.manifest.side < min(spec.image_size, data.manifest.source_side):
        raise TgoError(
            f"data.max_size shrank the images to {data.manifest.side} pixels, and the model takes "
            f"{spec.image_size}. Set data.max_size={spec.resize}, or a smaller model.image_size."
        )


def _check_finite(loss: float, epoch: int, folder: Path) -> None:
    if not math.isfinite(loss):
        raise TgoError(
            f"The loss diverged in epoch {epoch + 1}. Try a lower train.lr, a longer "
            f"train.warmup_epochs or train.precision=fp32. The checkpoints so far are in {folder}."
        )
