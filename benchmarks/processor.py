"""What this processor can be timed on."""

import torch

from tgo.models.device import CPU_CAPABILITIES

# Without the instructions, torch's bf16 products are some 40 times as slow as its float32 ones.
HAS_BF16 = any(map(torch.cpu.get_capabilities().get, CPU_CAPABILITIES["bf16"]))
