"""Random resized crops and flips for a whole batch at once, on the model's device."""

import math

import numpy as np
import torch
from torch.nn.functional import affine_grid, grid_sample, normalize

MAX_ASPECT = 4 / 3


def draw_crops(
    aspects: np.ndarray, min_area: float, flip: bool, rng: np.random.Generator
) -> torch.Tensor:
    """One affine map per image, from the output square into the image. `aspects` are w/h.

    As in torchvision, a crop's own aspect is within 3:4 and 4:3. Of an image that is too long for
    that, torchvision takes the centre; here it is any part, so that all of it is seen.
    """
    count = len(aspects)
    area = np.minimum(
        rng.uniform(min_area, 1, count), MAX_ASPECT * np.minimum(aspects, 1 / aspects)
    )
    # Past these, the crop would leave the image.
    tallest = np.maximum(1 / MAX_ASPECT, area * aspects)
    widest = np.minimum(MAX_ASPECT, aspects / area)
    aspect = np.sqrt(tallest * widest) * np.sqrt(widest / tallest) ** rng.uniform(-1, 1, count)
    extent = np.sqrt(np.stack([area * aspect / aspects, area * aspects / aspect], axis=1))
    maps = np.zeros((count, 2, 3), np.float32)
    maps[:, 0, 0] = extent[:, 0] * (rng.choice([-1, 1], count) if flip else 1)
    maps[:, 1, 1] = extent[:, 1]
    maps[:, :, 2] = (1 - extent) * rng.uniform(-1, 1, (count, 2))
    return torch.from_numpy(maps)


def crop(pixels: torch.Tensor, maps: torch.Tensor, size: int) -> torch.Tensor:
    grid = affine_grid(maps, [len(pixels), 3, size, size], align_corners=False)
    return grid_sample(pixels.float(), grid, padding_mode="border", align_corners=False)


def get_window_size(shapes: np.ndarray, maps: np.ndarray, size: int) -> int:
    """Return the side, in source pixels, of a square that holds any crop and its filter support.

    Args:
        shapes: Height, width and byte offset of each image, of shape (..., 3).
        maps: Affine maps from `draw_crops`, of shape (..., 2, 3).
        size: Side of the output images.
    """
    extent = (np.abs(maps.diagonal(axis1=-2, axis2=-1)) * shapes[..., 1::-1]).max()
    return math.ceil(extent + 2 * max(1, extent / size)) + 2


def crop_packed_images(
    pixels: torch.Tensor, shapes: torch.Tensor, maps: torch.Tensor, size: int, window_size: int
) -> torch.Tensor:
    """Crop and resize images of different sizes, with Pillow's antialiased bilinear filter.

    The filter is separable, so it is two matrix products on a window around each crop.

    Args:
        pixels: uint8 RGB values of all images, concatenated, of shape (byte_count,).
        shapes: Height, width and byte offset of each image to crop, of shape (image_count, 3).
        maps: Affine maps from `draw_crops`, of shape (image_count, 2, 3).
        size: Side of the output images.
        window_size: The result of `get_window_size`.

    Returns:
        float32 values from 0 to 255, of shape (image_count, 3, size, size).
    """
    # Axis 1 of these tensors is (x, y), as in `maps`.
    lengths = shapes[:, :2].flip(1)[..., None]
    radii = maps.diagonal(dim1=1, dim2=2)[..., None] * lengths / 2  # negative for a flip
    centers = (maps[..., 2:] + 1) * lengths / 2
    supports = (radii.abs() * (2 / size)).clamp(min=1)
    grid = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=pixels.device)
    starts = (centers - radii.abs() - supports).clamp(min=0).long()
    indices = starts + torch.arange(window_size, device=pixels.device)

    positions = torch.where(indices < lengths, indices + 0.5, torch.inf)
    distances = (positions[:, :, None] - (centers + radii * grid)[..., None]).abs_()
    weights = normalize((supports[..., None] - distances).clamp_(min=0), p=1, dim=3)

    columns, rows = indices.minimum(lengths - 1).unbind(1)
    row_starts = shapes[:, 2:] // 3 + rows * shapes[:, 1:2]
    windows = pixels.view(-1, 3)[row_starts[:, :, None] + columns[:, None]]
    resized_rows = (weights[:, 1] @ windows.flatten(2).float()).unflatten(2, (-1, 3))
    return torch.einsum("nykc,nxk->ncyx", resized_rows, weights[:, 0])
