"""Decides, from their full-size pixels, whether two similar files are the same image."""

import numpy as np
from PIL import Image, ImageChops
from scipy.ndimage import maximum_filter

from tgo.sources.decode import Options, Picture, decode, is_lossless

ROUNDING_ERROR = 2  # gray levels, between two decoders of one file
BLOCK_SIZE = 4
CONTRAST_WINDOW = 5  # blocks: the artifacts of an edge reach across a JPEG macroblock
CONTRAST_FLOOR = 8.0  # gray levels
# A block's relative error is its RMS difference over the contrast around it.
MAX_TYPICAL_ERROR = 1.0
MAX_PEAK_RATIO, PEAK_MARGIN = 3.0, 0.3
MIN_EDIT_FRACTION, MIN_EDIT_BLOCK_COUNT = 0.05, 20  # the worst blocks are not typical


def is_same_image(first: Picture, second: Picture, white: int) -> bool:
    """Whether the pixels agree within the error of re-encoding or resizing.

    That error is spread over the image, in proportion to local contrast. An edit, such as a
    scratch, stands out from it in a few blocks.

    Args:
        white: The value of white in files of more than eight bits.
    """
    small, large = sorted((decode(p, Options(white)) for p in (first, second)), key=_count_pixels)
    difference = ImageChops.difference(small, large.resize(small.size, Image.Resampling.BICUBIC))
    if np.max(difference.getextrema()) <= ROUNDING_ERROR:
        return True
    if small.size == large.size and is_lossless(first) and is_lossless(second):
        return False
    errors = np.sqrt(_average_blocks(np.asarray(difference.convert("L"), np.float32) ** 2))
    # The smaller contrast, so that an edit does not raise its own tolerance.
    contrast = np.minimum(*(_compute_contrast(image, small.size) for image in (small, large)))
    relative_errors = errors / (contrast + CONTRAST_FLOOR)
    edit_fraction = np.clip(MIN_EDIT_BLOCK_COUNT / errors.size, MIN_EDIT_FRACTION, 0.5)
    typical_error = np.quantile(relative_errors, 1 - edit_fraction)
    max_error = MAX_PEAK_RATIO * typical_error + PEAK_MARGIN
    return bool(typical_error <= MAX_TYPICAL_ERROR and relative_errors.max() <= max_error)


def _count_pixels(image: Image.Image) -> int:
    return image.width * image.height


def _compute_contrast(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """Return, per block, the largest standard deviation of any channel in the blocks around it."""
    channels = (np.asarray(channel, np.float32) for channel in image.resize(size).split())
    variances = [_average_blocks(values**2) - _average_blocks(values) ** 2 for values in channels]
    return np.asarray(np.sqrt(maximum_filter(np.max(variances, axis=0), CONTRAST_WINDOW).clip(0)))


def _average_blocks(values: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(values).reduce(BLOCK_SIZE))
