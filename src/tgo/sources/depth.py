"""Images of more than eight bits. A data set has one scale, so that brightness stays comparable."""

from collections.abc import Callable

import numpy as np
from PIL import Image

EIGHT_BITS = 255
BRIGHTEST = 99.9  # per cent of the pixels: a few hot ones do not darken a whole data set
OTHER_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B"}


class Brighter(Exception):
    """An image needs more bits than the scale has. Decoding starts again with `white`."""

    def __init__(self, white: int) -> None:
        super().__init__(white)
        self.white = white


def deep_values(image: Image.Image, reopen: Callable[[], Image.Image]) -> np.ndarray | None:
    """The 16-bit values of an image that has not been loaded yet. None if it has eight bits."""
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)  # Pillow's own conversion clips these to white
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise ValueError("its pixels have no fixed range; save it with 8 or 16 bits")
        return values
    tiles = getattr(image, "tile", [])
    if not tiles or image.mode not in ("RGB", "RGBA") or not _other_byte(tiles[0].args):
        return None
    # Of colours, Pillow keeps the high byte. Told the opposite byte order, it gives the low one.
    with reopen() as again:
        again.tile = [tile._replace(args=_other_byte(tile.args)) for tile in tiles]  # type: ignore[attr-defined]
        return np.asarray(image).astype(np.uint16) << 8 | np.asarray(again)


def white_for(values: np.ndarray) -> int:
    """The largest value of the fewest bits, from eight up, that hold the image."""
    colours = values[..., :3] if values.ndim == 3 else values
    level = int(np.percentile(colours, BRIGHTEST, method="higher"))
    return max(EIGHT_BITS, 2 ** level.bit_length() - 1)


def to_eight_bits(values: np.ndarray, white: int) -> Image.Image:
    if values.max() > white and (needed := white_for(values)) > white:
        raise Brighter(needed)
    scaled = np.minimum(np.rint(values * np.float32(255 / white)), 255).astype(np.uint8)
    if values.ndim == 3 and values.shape[2] == 4:
        scaled[..., 3] = values[..., 3] >> 8  # opacity has its own, full range
    return Image.fromarray(scaled)


def _other_byte(args: object) -> object:
    """A tile's arguments with the byte order turned round, or None if it has none."""
    raw, *rest = args if isinstance(args, tuple) and args else (args,)
    bands, _, order = str(raw).partition(";")
    if bands not in ("RGB", "RGBA", "RGBX") or order not in OTHER_BYTE:
        return None
    turned = f"{bands};{OTHER_BYTE[order]}"
    return (turned, *rest) if isinstance(args, tuple) else turned
