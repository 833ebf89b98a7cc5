"""The `model` section."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator

from tgo.params import Section

OWN_VIT = "vit"
OWN_VIT_IMAGE_SIZE = 28
SHAPE_KEYS = ("depth", "width", "heads", "patch")
MAX_TOKENS = 4096


class ModelParams(Section):
    key = "model"

    name: str = Field(OWN_VIT, min_length=1)
    pretrained: bool = False
    depth: int = Field(6, ge=1, le=99)
    width: int = Field(64, ge=2, le=8192)
    heads: PositiveInt = 4
    patch: PositiveInt = 7
    image_size: int | None = Field(None, ge=1, le=2048)
    crop: float = Field(1.0, ge=0.5, le=1)

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.name != OWN_VIT:
            # timm would load pretrained weights into another number of heads without a word.
            defaults = {key: type(self).model_fields[key].default for key in SHAPE_KEYS}
            if changed := [key for key in SHAPE_KEYS if getattr(self, key) != defaults[key]]:
                resets = ", ".join(f"model.{key}={defaults[key]}" for key in changed)
                raise ValueError(
                    f"model.{changed[0]} shapes only model.name={OWN_VIT}, and {self.name} has "
                    f"its own shape. Set model.name={OWN_VIT}, or restore {resets}."
                )
            return self
        size = self.image_size or OWN_VIT_IMAGE_SIZE
        if self.pretrained:
            raise ValueError(
                f"model.pretrained is true, but model.name={OWN_VIT} has no weights. Name a timm "
                "model, such as vit_small_patch16_224.augreg_in21k_ft_in1k."
            )
        if self.width % self.heads:
            raise ValueError(
                f"model.heads is {self.heads}, but should divide model.width={self.width}: "
                f"one of {_divisors(self.width)}."
            )
        if size % self.patch:
            raise ValueError(
                f"model.patch is {self.patch}, but should divide model.image_size={size}: "
                f"one of {_divisors(size)}."
            )
        if (size // self.patch) ** 2 > MAX_TOKENS:
            raise ValueError(
                f"model.patch is {self.patch}, but should cut model.image_size={size} into at "
                f"most {MAX_TOKENS:,} patches."
            )
        return self


def _divisors(number: int) -> str:
    return ", ".join(str(d) for d in range(1, number + 1) if number % d == 0)
