"""A ViT that pools its CLS token never uses the last block's other outputs. Skip them."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from tgo.models.patching import patched


def unused_tokens_skipped(model: Any) -> AbstractContextManager[None]:
    """Makes the last block return only the CLS row. Weights, logits and gradients stay."""
    if not (_is_timms(model, "VisionTransformer") and model.global_pool == "token"):
        return nullcontext()
    block = model.blocks[-1]
    if _is_timms(block, "Block") and _is_timms(block.attn, "Attention") and block.attn.gate is None:
        return patched(block, "forward", partial(_forward_cls, block))
    return nullcontext()


def _is_timms(module: Any, name: str) -> bool:
    """That very class, and no subclass. It is not imported: that would take seconds."""
    homes = ("timm.models.vision_transformer", "timm.layers.attention")
    return type(module).__name__ == name and type(module).__module__ in homes


def _forward_cls(block: Any, tokens: torch.Tensor) -> torch.Tensor:
    attention = block.attn
    qkv = attention.qkv(block.norm1(tokens)).unflatten(2, (3, attention.num_heads, -1))
    queries, keys, values = qkv.permute(2, 0, 3, 1, 4)
    mixed = scaled_dot_product_attention(
        attention.q_norm(queries[:, :, :1]),
        attention.k_norm(keys),
        values,
        dropout_p=attention.attn_drop.p if block.training else 0.0,
    )
    update = attention.proj_drop(attention.proj(attention.norm(mixed.transpose(1, 2).flatten(2))))
    cls = tokens[:, :1] + block.drop_path1(block.ls1(update))
    output: torch.Tensor = cls + block.drop_path2(block.ls2(block.mlp(block.norm2(cls))))
    return output
