"""Identifies a model's weights by their values."""

import hashlib
from itertools import chain

import torch


def hash_weights(model: torch.nn.Module) -> str | None:
    """Hash the parameters and buffers. Return None if some are sharded, offloaded or packed."""
    content = hashlib.sha256()
    for tensor in chain(model.parameters(), model.buffers()):
        values = tensor.detach()
        is_dense = type(values) is torch.Tensor and values.layout == torch.strided
        if not is_dense or values.is_meta or values.is_quantized:
            return None
        content.update(values.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return content.hexdigest()[:32]
