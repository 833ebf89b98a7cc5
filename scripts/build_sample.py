"""Rebuilds the bundled Fashion-MNIST sample: the first 800 and 200 images of each class.

    python scripts/build_sample.py [FOLDER]

FOLDER holds the four original `*-ubyte.gz` files. The default is where Debian's
`dataset-fashion-mnist` puts them.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from torchvision.datasets import FashionMNIST

from tgo.sources.builtin import SAMPLE


def read_split(folder: Path, prefix: str, per_class: int) -> tuple[np.ndarray, np.ndarray]:
    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{prefix}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    pixels, labels = read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)
    rows = np.sort(np.concatenate([np.flatnonzero(labels == c)[:per_class] for c in range(10)]))
    return pixels[rows], labels[rows]


if __name__ == "__main__":
    source = Path(sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist")
    train, train_labels = read_split(source, "train", 800)
    val, val_labels = read_split(source, "t10k", 200)
    np.savez_compressed(
        SAMPLE,
        train=train,
        train_labels=train_labels,
        val=val,
        val_labels=val_labels,
        classes=np.array(FashionMNIST.classes),
    )
