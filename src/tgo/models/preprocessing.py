"""How an image becomes a model's input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from tgo.formats.checkpoints import Spec


@dataclass(frozen=True)
class Preprocessing:
    fit: Callable[[Image.Image], np.ndarray]  # to the model's size, as uint8 height × width × 3
    mean: Sequence[float]
    std: Sequence[float]
    about: str

    def normalise(self, pixels: torch.Tensor) -> torch.Tensor:
        """From images × 3 × height × width on a scale of 255."""
        mean, std = (_by_channel(tuple(v), pixels.device) for v in (self.mean, self.std))
        return (pixels - mean).div_(std)


@cache
def _by_channel(values: tuple[float, ...], device: torch.device) -> torch.Tensor:
    """Kept, because each copy to a GPU would make the host wait for it."""
    return (255 * torch.tensor(values, dtype=torch.float32).view(3, 1, 1)).to(device)


def of_spec(spec: Spec) -> Preprocessing:
    """timm's own transform, up to the point where it leaves whole numbers."""
    from timm.data import create_transform

    transform = create_transform(
        spec.image_size,
        interpolation=spec.interpolation,
        mean=tuple(spec.mean),
        crop_pct=spec.image_size / (spec.resize + 0.5),  # timm rounds this down to `resize`
        crop_mode=spec.crop_mode,
        normalize=False,
    )
    about = (
        f"resize to {spec.resize} ({spec.crop_mode}, {spec.interpolation}), crop "
        f"{spec.image_size}, mean {spec.mean}, std {spec.std}"
    )
    return Preprocessing(partial(_fit, transform.transforms[:-1]), spec.mean, spec.std, about)


def _fit(steps: Sequence[Any], image: Image.Image) -> np.ndarray:
    for step in steps:
        image = step(image)
    return np.asarray(image)
