"""The `extract` section."""

from typing import Literal

from pydantic import NonNegativeInt

from tgo.params import Section


class ExtractParams(Section):
    key = "extract"

    pooling: Literal["auto", "cls", "mean"] = "auto"
    tokens: bool = True
    attention: bool = True
    train_images: NonNegativeInt = 0
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
