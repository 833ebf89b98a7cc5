"""timm's models: a ViT's embedding and blocks, or another model's stages."""

from typing import Any

import torch
from torch import nn

from tgo.adapters.adapter import Adapter, Tap, numbered


class Timm(Adapter):
    @staticmethod
    def claims(model: nn.Module) -> bool:
        return hasattr(model, "forward_features") and hasattr(model, "forward_head")

    def inner_layers(self) -> list[Tap]:
        model = self.model
        if self._is_vit():
            # Some embeddings are maps in either order, and some ViTs have convolutional blocks.
            plain = type(model).__module__ == "timm.models.vision_transformer"
            embedding = Tap("patch_embed", model.patch_embed, "embedding")
            return [embedding, *numbered(model.blocks, "block", "NLC" if plain else None)]
        # `output_fmt` is set on only some of the models whose stages are not NCHW.
        modules = dict(model.named_modules())
        stages = [modules.get(stage["module"]) for stage in getattr(model, "feature_info", [])]
        if not any(stage is not None for stage in stages):  # some list names that they lack
            stages = list(getattr(model, "stages", []))
        return [tap for tap in numbered(stages, "stage", None) if tap.module is not None]

    def forward(self, inputs: torch.Tensor) -> Any:
        return self.model.forward_head(self.model.forward_features(inputs), pre_logits=True)

    def logits(self, inputs: torch.Tensor) -> Any:
        return super().logits(inputs) if getattr(self.model, "num_classes", 1) else None

    def _is_vit(self) -> bool:
        model = self.model
        return (
            isinstance(getattr(model, "blocks", None), nn.Sequential | nn.ModuleList)
            and hasattr(model, "patch_embed")
            and (hasattr(model, "num_prefix_tokens") or hasattr(model, "cls_token"))
        )
