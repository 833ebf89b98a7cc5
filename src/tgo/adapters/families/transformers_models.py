"""The vision models of Hugging Face's transformers, and the vision half of two-tower ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from tgo.adapters.adapter import Adapter, Tap, comes_from, input_of, numbered

PATCH_EMBEDDINGS = ("patch_embeddings", "patch_embedding")
CLASS_TOKENS = ("cls_token", "class_embedding")
CLASSIFIERS = ("classifier", "cls_classifier")


class Transformers(Adapter):
    @staticmethod
    def claims(model: nn.Module) -> bool:
        return comes_from(model, "transformers") and hasattr(model, "base_model")

    @property
    def backbone(self) -> Any:
        model = self.model
        if hasattr(model, "vision_model"):
            return model.vision_model
        return model if hasattr(model, "embeddings") else model.base_model

    def inner_layers(self) -> list[Tap]:
        lists = [m for m in self.backbone.modules() if isinstance(m, nn.ModuleList)]
        if not lists:
            return []
        config, embeddings = self.backbone.config, getattr(self.backbone, "embeddings", None)
        patches = [getattr(embeddings, n) for n in PATCH_EMBEDDINGS if hasattr(embeddings, n)]
        if hasattr(config, "depths") or not (patches and hasattr(config, "num_attention_heads")):
            return numbered(lists[0], "stage", None)
        return [Tap("patch_embed", patches[0], "embedding"), *numbered(lists[0], "block", "NLC")]

    def forward(self, inputs: torch.Tensor) -> Any:
        if heads := [getattr(self.model, n) for n in CLASSIFIERS if hasattr(self.model, n)]:
            with input_of(heads[0]) as seen:
                self.model(pixel_values=inputs, **self._unshuffled(inputs))
            return seen[0].flatten(1)
        outputs = self.backbone(pixel_values=inputs, return_dict=True, **self._unshuffled(inputs))
        # ViT's pooler has a dense layer that no classifier uses, and most checkpoints lack.
        untrained = hasattr(getattr(self.backbone, "pooler", None), "dense")
        if outputs.get("pooler_output") is not None and not untrained:
            return outputs.pooler_output.flatten(1)
        if not self.has_class_token(self.backbone):
            tokens = outputs.last_hidden_state
            return tokens.mean(1) if tokens.ndim == 3 else tokens.mean((2, 3))
        return outputs.last_hidden_state[:, 0]

    def logits(self, inputs: torch.Tensor) -> Any:
        has_head = any(hasattr(self.model, name) for name in CLASSIFIERS)
        return self.model(pixel_values=inputs, return_dict=True).logits if has_head else None

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """MAE hides three quarters of each image, also in evaluation mode."""
        config = self.backbone.config
        if (ratio := getattr(config, "mask_ratio", None)) is None:
            yield
            return
        config.mask_ratio = 0.0
        try:
            yield
        finally:
            config.mask_ratio = ratio

    def has_class_token(self, module: nn.Module) -> bool | None:
        names = (name.rpartition(".")[2] for name, _ in self.backbone.named_parameters())
        return any(name in CLASS_TOKENS for name in names)

    def _unshuffled(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        """MAE orders the patches by this noise."""
        if not hasattr(self.backbone.config, "mask_ratio"):
            return {}
        count = self.backbone.embeddings.patch_embeddings.num_patches
        return {"noise": torch.arange(count, device=inputs.device).expand(len(inputs), -1)}
