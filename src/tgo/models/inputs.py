"""Images as one model sees them in evaluation: decoded and resized once, then read in batches."""

import math
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from tgo.formats.checkpoints import Spec
from tgo.formats.images import Images
from tgo.models.preprocessing import Preprocessing, of_spec
from tgo.models.transfer import copy_to_device, is_resident_size
from tgo.sources.decode import Options, decode_all

BATCH_PIXELS = {"cpu": 8 * 224**2, "cuda": 256 * 224**2, "mps": 32 * 224**2}
LARGEST_BATCH = 256
READ_AT_ONCE = 512


class Inputs:
    """The pixels wait in a nameless file, so memory does not grow with their number."""

    def __init__(self, preprocessing: Preprocessing, scratch: Path | None) -> None:
        self.preprocessing = preprocessing
        self.file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.shape: tuple[int, ...] = (1, 1, 3)
        self.rows = np.arange(0)  # which of the stored images are in use
        self._resident: tuple[np.ndarray, list[torch.Tensor]] | None = None  # `rows`, batches
        self._unfinished_pass_count = 0

    def append(self, pixels: Sequence[np.ndarray]) -> None:
        self.shape = pixels[0].shape
        self.file.write(np.stack(pixels).tobytes())
        self.rows = np.arange(len(self.rows) + len(pixels))

    def pixels(self, positions: Sequence[int] | np.ndarray) -> np.ndarray:
        found = np.empty((len(positions), *self.shape), np.uint8)
        for image, row in zip(found, self.rows[positions].tolist(), strict=True):
            self.file.seek(row * image.size)
            self.file.readinto(image.data)
        return found

    def batch_size(self, device: torch.device) -> int:
        """On a CPU, small enough to stay in its cache."""
        fitting = BATCH_PIXELS[device.type] // math.prod(self.shape[:2])
        return min(max(1, fitting), LARGEST_BATCH)

    def count(self, device: torch.device) -> int:
        return math.ceil(len(self.rows) / self.batch_size(device))

    def batches(self, device: torch.device) -> Iterator[torch.Tensor]:
        """Yield normalized float32 inputs of shape (batch_size, 3, height, width) on `device`."""
        for pixels in self._iter_pixels(device):
            yield self.preprocessing.normalise(pixels.permute(0, 3, 1, 2))

    def release_device_memory(self) -> None:
        self._resident = None

    def _iter_pixels(self, device: torch.device) -> Iterator[torch.Tensor]:
        """Yield uint8 batches. On CUDA, a complete pass keeps them for the next, if they fit."""
        batch_size, row_indices = self.batch_size(device), self.rows
        if has_failed := self._unfinished_pass_count > 0:  # as after running out of memory
            self.release_device_memory()
        self._unfinished_pass_count += 1
        if self._resident and self._resident[0] is row_indices:
            yield from (batch.to(device) for batch in self._resident[1])
            self._unfinished_pass_count -= 1
            return
        byte_count = len(row_indices) * math.prod(self.shape)
        is_resident, batches = not has_failed and is_resident_size(byte_count, device), []
        for start in range(0, len(row_indices), batch_size):
            indices = np.arange(start, min(start + batch_size, len(row_indices)))
            batch = copy_to_device(self.pixels(indices), device)
            if is_resident:
                batches.append(batch)
            yield batch
        self._resident = (row_indices, batches) if is_resident else None
        self._unfinished_pass_count -= 1


def prepared_inputs(images: Images, rows: np.ndarray, spec: Spec, scratch: Path | None) -> Inputs:
    inputs = Inputs(of_spec(spec), scratch)
    for start in range(0, len(rows), READ_AT_ONCE):
        pictures = [images.picture(row) for row in rows[start : start + READ_AT_ONCE].tolist()]
        for pixels in decode_all(
            pictures, inputs.preprocessing.fit, Options(images.manifest.white)
        ):
            inputs.append(pixels)
    return inputs
