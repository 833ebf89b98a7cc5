"""Sources that are chosen by name.

Each name is also a small file in the repo, because DVC needs `data.source` to be a path that it
can watch. That is how a change to a user's own folder reruns the stage.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from tgo.errors import TgoError
from tgo.sources.found import Entry

SAMPLE = Path(__file__).with_name("fashion_mnist_sample.npz")
TORCHVISION = {
    "builtin/cifar10": "CIFAR10",
    "builtin/cifar100": "CIFAR100",
    "builtin/fashion-mnist": "FashionMNIST",
}
NAMES = ("builtin/fashion-mnist-sample", *TORCHVISION)


def list_builtin(name: str) -> list[Entry]:
    if name in TORCHVISION:
        return _download(name, "train") + _download(name, "val")
    with np.load(SAMPLE) as sample:
        classes = sample["classes"].tolist()
        return [
            entry
            for split in ("train", "val")
            for entry in _entries(split, sample[split], sample[f"{split}_labels"], classes)
        ]


def _download(name: str, split: str) -> list[Entry]:
    import torchvision

    cache = user_cache_path("tgo")
    dataset = getattr(torchvision.datasets, TORCHVISION[name])
    try:
        data = dataset(cache, train=split == "train", download=True)
    except (OSError, RuntimeError) as error:
        raise TgoError(f"data.source: {name} could not be downloaded to {cache}: {error}") from None
    return _entries(split, np.asarray(data.data), np.asarray(data.targets), data.classes)


def _entries(
    split: str, pixels: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> list[Entry]:
    return [
        Entry(f"{split}/{row:05d}", classes[label], split, image)
        for row, (image, label) in enumerate(zip(pixels, labels, strict=True))
    ]
