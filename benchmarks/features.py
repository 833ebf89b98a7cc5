"""Synthetic features that resemble a ViT's: power-law spectra, and classes that part with depth."""

import numpy as np


def make_layers(images, layers=15, width=384, classes=100, uneven=False, seed=0):
    rng = np.random.default_rng(seed)
    if uneven:
        shares = np.geomspace(1, 8, classes)
        counts = np.floor(images * shares / shares.sum()).astype(int)
        counts[: images - counts.sum()] += 1
        labels = rng.permutation(np.repeat(np.arange(classes), counts))
    else:
        labels = rng.permutation(np.arange(images) % classes)
    decay = (np.arange(1, width + 1) ** -0.6).astype(np.float32)
    means = rng.standard_normal((classes, width), np.float32)
    state = rng.standard_normal((images, width), np.float32)
    stack = {}
    for depth, separation in enumerate(np.linspace(0.35, 0.1, layers)[::-1].tolist()):
        state = 0.9 * state + 0.436 * rng.standard_normal(state.shape, np.float32)
        rotation = np.linalg.qr(rng.standard_normal((width, width)))[0].astype(np.float32)
        stack[f"block_{depth + 1:02d}"] = ((state + separation * means[labels]) * decay) @ rotation
    return stack, labels
