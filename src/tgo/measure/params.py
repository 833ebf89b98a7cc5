"""The `measure` section."""

from typing import Literal

from pydantic import Field

from tgo.params import Section


class MeasureParams(Section):
    key = "measure"

    protocol: Literal["default", "paper"] = "default"
    metrics: list[str] | None = Field(
        None, description="should be null (all of them) or a list of metric names"
    )
    probe: Literal["ridge", "logistic"] = "ridge"
    probe_fit: Literal["held_out", "train"] = "held_out"
    train_too: bool = False
    uncertainty: bool = True
    seed: int = Field(0, ge=0, lt=2**32)
