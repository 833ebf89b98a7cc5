"""The `train` section."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from tgo.params import Section

# What `lr: null` means. The first would wipe out what pretrained weights know.
FROM_SCRATCH_LR, FINE_TUNING_LR = 0.002, 1e-4

LogSpaced = Annotated[str, Field(pattern=r"^log:([2-9]|[1-9]\d{1,3})$")]


class TrainParams(Section):
    key = "train"

    epochs: NonNegativeInt = 12
    batch_size: PositiveInt = 64
    lr: PositiveFloat | None = Field(None, description="should be a valid number above 0, or null")
    min_lr: NonNegativeFloat = 1e-6
    warmup_epochs: NonNegativeFloat = 1.0
    lr_moves: Literal["step", "epoch"] = "step"
    weight_decay: NonNegativeFloat = 0.05
    decay: Literal["matrices", "all"] = "matrices"
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    clip: PositiveFloat | None = 1.0
    drop_path: float = Field(0.05, ge=0, lt=1)
    min_crop: float = Field(0.9, gt=0, le=1)
    flip: bool = True
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: bool | Literal["auto"] = Field("auto", description="should be auto, true or false")
    checkpoints: PositiveInt | list[NonNegativeInt] | LogSpaced = Field(
        1,
        description="should be a number n (every n epochs), a list of epochs such as [1, 2, 5], "
        "or log:N (N log-spaced steps, from 2 to 9999)",
    )
    seed: int = Field(0, ge=0, lt=2**32)

    @property
    def peak_lr(self) -> float:
        return self.lr or FROM_SCRATCH_LR

    def for_model(self, pretrained: bool) -> Self:
        lr = self.lr or (FINE_TUNING_LR if pretrained else FROM_SCRATCH_LR)
        return self.model_copy(update={"lr": lr})

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if isinstance(self.checkpoints, list) and max(self.checkpoints, default=0) > self.epochs:
            raise ValueError(
                f"train.checkpoints lists epoch {max(self.checkpoints)}, but should stay within "
                f"train.epochs={self.epochs}."
            )
        if self.min_lr > self.peak_lr:
            raise ValueError(
                f"train.min_lr is {self.min_lr}, but should be at most train.lr={self.peak_lr}."
            )
        return self
