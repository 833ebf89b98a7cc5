"""The learning rate at each step, and the steps at which to keep a checkpoint."""

import math

import numpy as np

from tgo.train.params import TrainParams


def learning_rate(params: TrainParams, step: int, steps_per_epoch: int) -> float:
    """Linear warm-up, then half a cosine down to `min_lr`. Steps count from 0."""
    warmup = round(params.warmup_epochs * steps_per_epoch)
    if step < warmup:
        return params.peak_lr * (step + 1) / warmup
    if params.lr_moves == "epoch":
        step = max(warmup, step - step % steps_per_epoch)
    done = (step - warmup) / (params.epochs * steps_per_epoch - warmup)
    return params.min_lr + (params.peak_lr - params.min_lr) * (1 + math.cos(math.pi * done)) / 2


def checkpoint_steps(params: TrainParams, steps_per_epoch: int) -> set[int]:
    """The untrained and the finished model are always among them."""
    last = params.epochs * steps_per_epoch
    match params.checkpoints:
        case int(every):
            steps = list(range(0, last, every * steps_per_epoch))
        case list(epochs):
            steps = [epoch * steps_per_epoch for epoch in epochs]
        case str(spacing):
            count = int(spacing.removeprefix("log:"))
            steps = [round(step) for step in np.geomspace(1, last, count)] if last else []
    return {0, last, *steps}
