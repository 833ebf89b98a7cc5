"""Each heavy kernel's share of this machine's matrix-multiply rate: python benchmarks/kernels.py"""

import numpy as np
import timer
import torch
from model_work import PHOTOS, extraction, training
from processor import HAS_BF16

from features import make_layers
from tgo.geometry.neighbors import nearest_and_most_alike
from tgo.geometry.options import Options
from tgo.geometry.pair import Pair
from tgo.geometry.spectrum import Spectrum

N, D = 5000, 384
# ViT-S/16, per token: 11 whole blocks, the last one's qkv layer, and the patch embedding.
VIT_FORWARD = 2 * 197 * (11 * (12 * D * D + 2 * 197 * D) + 3 * D * D + 768 * D)


def rate(operations, work):
    return operations / timer.best_time(work)[0] / 1e9


if __name__ == "__main__":
    a, b = np.random.default_rng(0).standard_normal((2, 3000, 3000))
    a32, b32, a16 = a.astype(np.float32), b.astype(np.float32), torch.tensor(a).bfloat16()
    t32 = torch.tensor(a32)
    as_map = t32[None, None].permute(0, 3, 1, 2)
    peaks = {
        "float64": rate(2 * 3000**3, lambda: a @ b),
        "float32": rate(2 * 3000**3, lambda: a32 @ b32),
        "float32, oneDNN": rate(2 * 3000**3, lambda: torch.conv2d(as_map, t32[:, :, None, None])),
    }
    first, second = make_layers(N, 2)[0].values()
    points = first.astype(float)
    kernels = {
        "Both neighbour graphs, from half a product": (
            "float32",
            N * N * D,
            lambda: nearest_and_most_alike(points, points, (2, 20, 30), 20),
        ),
        "Covariance": ("float64", N * D * D, lambda: Spectrum(points).gram),
        "Product behind CKA and SVCCA": (
            "float32",
            2 * N * D * D,
            lambda: Pair({"basis": first}, {"basis": second}, Options()).cosines,
        ),
        "Extraction, ViT-S/16": ("float32, oneDNN", PHOTOS * VIT_FORWARD, extraction(False)),
    }
    if HAS_BF16:
        peaks["bf16"] = rate(2 * 3000**3, lambda: a16 @ a16)
        epoch = training("paper", "bf16")
        kernels["Training, ViT-S/16"] = ("bf16", 3 * PHOTOS * VIT_FORWARD, epoch)
    print("| Kernel | Type | GFLOP/s | Square product | Share |\n|---|---|---|---|---|")
    for name, (kind, operations, work) in kernels.items():
        found = rate(operations, work)
        print(f"| {name} | {kind} | {found:.0f} | {peaks[kind]:.0f} | {found / peaks[kind]:.0%} |")
