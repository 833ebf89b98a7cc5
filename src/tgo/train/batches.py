"""Augmented training batches, from the prepared pixels to the model's device."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resize

from tgo.formats.checkpoints import Spec
from tgo.formats.images import HEADER_BYTES, PIXELS, Images
from tgo.formats.storage import reading
from tgo.models.background import prefetch_items
from tgo.models.transfer import copy_to_device, is_resident_size
from tgo.train.augment import crop, crop_packed_images, get_window_size

READER_COUNT = 4  # threads that read batches which do not stay on the device
UPLOAD_CHUNK_BYTES = 2**26
FIRST_EPOCH_SAFETY_FACTOR = 10
MAX_WINDOW_PIXELS = 2**24  # in one call of `crop_packed_images`


class BatchLoader:
    """Crops training images for one device.

    On CUDA, the uint8 pixels stay on the device if they fit, and are otherwise streamed through
    pinned memory. Both paths give the same batches.
    """

    def __init__(self, images: Images, spec: Spec, device: torch.device) -> None:
        self.images, self.spec, self.device = images, spec, device
        self.is_square = images.are_square
        self._resident_pixels: torch.Tensor | None = None
        self._has_loaded_batches = False

    def iter_batches(self, row_indices: np.ndarray, maps: torch.Tensor) -> Iterator[torch.Tensor]:
        """Yield crops of shape (batch_size, 3, image_size, image_size), with values up to 255.

        Args:
            row_indices: Rows of `images`, of shape (step_count, batch_size).
            maps: Affine maps from `draw_crops`, of shape (step_count, batch_size, 2, 3).
        """
        if self.is_square:
            return self._iter_square_crops(row_indices, maps)
        if self.device.type == "cuda":
            return self._iter_packed_crops(row_indices, maps)
        return self._iter_pillow_crops(row_indices, maps)

    def _iter_square_crops(
        self, row_indices: np.ndarray, maps: torch.Tensor
    ) -> Iterator[torch.Tensor]:
        side, mode = self.images.manifest.side, InterpolationMode(self.spec.interpolation)
        batches = zip(self._iter_pixels(row_indices), maps.to(self.device), strict=True)
        for (pixels, shapes), batch_maps in batches:
            squares = pixels.view(-1, side, side, 3)[shapes[:, 2] // (3 * side**2)]
            resized = resize(squares.permute(0, 3, 1, 2), [self.spec.resize] * 2, mode)
            yield crop(resized, batch_maps, self.spec.image_size)

    def _iter_packed_crops(
        self, row_indices: np.ndarray, maps: torch.Tensor
    ) -> Iterator[torch.Tensor]:
        size = self.spec.image_size
        window_size = get_window_size(self.images.shapes[row_indices], maps.numpy(), size)
        chunk_size = max(1, MAX_WINDOW_PIXELS // window_size**2)
        batches = zip(self._iter_pixels(row_indices), maps.to(self.device), strict=True)
        for (pixels, shapes), batch_maps in batches:
            chunks = zip(shapes.split(chunk_size), batch_maps.split(chunk_size), strict=True)
            yield torch.cat([crop_packed_images(pixels, *c, size, window_size) for c in chunks])

    def _iter_pillow_crops(
        self, row_indices: np.ndarray, maps: torch.Tensor
    ) -> Iterator[torch.Tensor]:
        for batch_rows, batch_maps in zip(row_indices, maps.numpy(), strict=True):
            pairs = zip(self.images.pixels(batch_rows), batch_maps, strict=True)
            crops = np.stack([_crop_with_pillow(*pair, self.spec.image_size) for pair in pairs])
            yield copy_to_device(crops, self.device).permute(0, 3, 1, 2)

    def _iter_pixels(self, row_indices: np.ndarray) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield the `pixels` and `shapes` arguments of `crop_packed_images` for each batch."""
        shapes = self.images.shapes[row_indices]
        if self._resident_pixels is None:
            self._resident_pixels = self._upload_pixels()
        self._has_loaded_batches = True
        if (resident_pixels := self._resident_pixels) is not None:
            for batch_shapes in copy_to_device(shapes, self.device):
                yield resident_pixels, batch_shapes
            return
        byte_counts = 3 * shapes[..., 0] * shapes[..., 1]
        shapes[..., 2] = byte_counts.cumsum(axis=1) - byte_counts
        buffers = prefetch_items(self._read_batch, row_indices, self.device, READER_COUNT)
        for buffer, batch_shapes in zip(buffers, copy_to_device(shapes, self.device), strict=True):
            yield copy_to_device(buffer, self.device), batch_shapes

    def _read_batch(self, row_indices: np.ndarray) -> np.ndarray:
        return np.concatenate(self.images.pixels(row_indices), axis=None)

    def _upload_pixels(self) -> torch.Tensor | None:
        """Return all pixels on the device, of shape (byte_count,), or None to stream them."""
        byte_count = 3 * int(self.images.shapes[:, :2].prod(axis=1).sum())
        # A large dataset waits until the first epoch has shown how much memory a step needs.
        safety_factor = 1 if self._has_loaded_batches else FIRST_EPOCH_SAFETY_FACTOR
        if not is_resident_size(safety_factor * byte_count, self.device):
            return None
        pixels = torch.empty(byte_count, dtype=torch.uint8, device=self.device)
        path = self.images.folder / PIXELS
        for chunk_index, chunk in enumerate(pixels.split(UPLOAD_CHUNK_BYTES)):
            offset = HEADER_BYTES + chunk_index * UPLOAD_CHUNK_BYTES
            with reading(path):  # `reshape` rejects a truncated file
                values = np.fromfile(path, np.uint8, len(chunk), offset=offset).reshape(len(chunk))
            chunk.copy_(torch.from_numpy(values))
        return pixels


def _crop_with_pillow(pixels: np.ndarray, affine_map: np.ndarray, size: int) -> np.ndarray:
    """Crop one (height, width, 3) image by a (2, 3) map, and resize it to (size, size, 3)."""
    image = Image.fromarray(pixels)
    center, extent = affine_map[:, 2], np.abs(affine_map.diagonal())
    corners = (np.clip([center - extent, center + extent], -1, 1) + 1) / 2 * image.size
    resized = image.resize((size, size), Image.Resampling.BILINEAR, tuple(corners.ravel()))
    return np.asarray(resized)[:, :: -1 if affine_map[0, 0] < 0 else 1]
