"""torchvision's classifiers."""

from typing import Any

import torch
from torch import nn

from tgo.adapters.adapter import Adapter, Tap, comes_from, input_of, numbered
from tgo.adapters.calls import outputs_of

HEADS = ("heads", "head", "fc", "classifier")
TRIAL_SIDE = 128


class Torchvision(Adapter):
    @staticmethod
    def claims(model: nn.Module) -> bool:
        others = (f"torchvision.models.{task}" for task in ("detection", "segmentation", "video"))
        return (
            comes_from(model, "torchvision.models")
            and not any(comes_from(model, package) for package in others)
            and any(hasattr(model, name) for name in HEADS)
        )

    def inner_layers(self) -> list[Tap]:
        model = self.model
        if hasattr(model, "class_token"):
            embedding = Tap("patch_embed", model.conv_proj, "embedding", "NCHW")
            return [embedding, *numbered(model.encoder.layers, "block", "NLC")]
        if hasattr(model, "permute"):  # Swin: the odd entries are stages, the even ones merge
            return numbered(model.features[1::2], "stage", "NHWC")
        if hasattr(model, "blocks"):  # MaxViT
            return numbered([model.stem, *model.blocks], "stage", "NCHW")
        return numbered(self._last_at_each_resolution(), "stage", "NCHW")

    def forward(self, inputs: torch.Tensor) -> Any:
        with input_of(self._head()) as seen:
            self.model(inputs)
        return seen[0].mean((2, 3)) if seen[0].ndim == 4 else seen[0]  # SqueezeNet pools last

    def logits(self, inputs: torch.Tensor) -> Any:
        return super().logits(inputs) if list(self._head().parameters()) else None

    def _head(self) -> Any:
        return next(getattr(self.model, name) for name in HEADS if hasattr(self.model, name))

    def _last_at_each_resolution(self) -> list[nn.Module]:
        """What timm, too, calls the stages of a CNN."""
        trunk = []
        for name, child in self.model.named_children():
            if name in ("features", "layers", "trunk_output"):
                trunk += child.children()
            elif name not in (*HEADS, "avgpool", "dropout"):
                trunk.append(child)
        first = next(m for m in self.model.modules() if isinstance(m, nn.Conv2d))
        blank = first.weight.new_zeros(1, first.in_channels, TRIAL_SIDE, TRIAL_SIDE)
        with outputs_of(trunk, lambda output: output.shape[2:]) as grids:
            self.model(blank)
        once = [(ran[0], module) for module, ran in zip(trunk, grids, strict=True) if len(ran) == 1]
        return list(dict(once).values())
