"""Decodes images of any ordinary kind to upright 8-bit RGB."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tgo.compute import granted_cores
from tgo.console import progress, say
from tgo.errors import TgoError, listing
from tgo.formats.storage import Excerpt
from tgo.sources.depth import EIGHT_BITS, Brighter, deep_values, to_eight_bits, white_for

Picture = Path | Excerpt | np.ndarray

MAX_PIXELS = 80_000_000
# Named, so that a file's content cannot pick a decoder that starts another program.
DECODERS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM")
LOSSLESS_FORMATS = (None, "PNG", "BMP", "TIFF", "PPM")  # None is an array
BATCH = 64
WORTH_PROCESSES = 4000  # below this many files, starting workers costs more than it saves
SURVEYED, SURVEYED_FOR_DEPTH = 500, 30

# Cameras often write malformed metadata, which leaves the pixels intact. The filter is global
# because `warnings.catch_warnings` is not safe in the threads that decode.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


class Options(NamedTuple):
    white: int = EIGHT_BITS  # the value of white in images of more than eight bits
    enough: int | None = None  # a large JPEG is decoded at a fraction with so many pixels a side


def typical_sizes(pictures: Sequence[Picture]) -> np.ndarray:
    """Width and height of some of the images, from their headers."""
    sizes = []
    for picture in pictures[:: 1 + len(pictures) // SURVEYED]:
        with suppress(Exception), _open(picture) as image:  # `decode_all` reports what fails
            sizes.append(image.size)
    return np.array(sizes or [(1, 1)])


def with_one_scale[T](pictures: Sequence[Picture], work: Callable[[int], T]) -> T:
    """Calls `work` with the data set's white, and again if an image proves it too low."""
    white = EIGHT_BITS
    for picture in pictures[:: 1 + len(pictures) // SURVEYED_FOR_DEPTH]:
        with suppress(Exception), _open(picture) as image:
            if (values := deep_values(image, partial(_open, picture))) is not None:
                white = max(white, white_for(values))
    while True:
        if white > EIGHT_BITS:
            say(f"Deep images are read as {white.bit_length()}-bit: {white:,} is white.")
        try:
            return work(white)
        except Brighter as brighter:
            white = brighter.white


def decode_all[T](
    pictures: Sequence[Picture],
    fit: Callable[[Image.Image], T],
    options: Options,
    workers: int | None = None,
) -> Iterator[list[T]]:
    """Yields what `fit` makes of each image, in batches and in order.

    Then it raises once for all the files that could not be read.
    """
    batches = [pictures[start : start + BATCH] for start in range(0, len(pictures), BATCH)]
    files = not all(isinstance(picture, np.ndarray) for picture in pictures)
    run: Callable[..., Any] = Parallel(
        (workers or granted_cores()) if files else 1,
        prefer="processes" if len(pictures) >= WORTH_PROCESSES else "threads",
        return_as="generator",
    )
    failures: list[str] = []
    decoded = run(delayed(_decode_batch)(batch, fit, options) for batch in batches)
    for fitted, failed in progress(decoded, "Decoding images", len(batches)):
        failures += failed
        if not failures:
            yield fitted
    if failures:
        names = listing(failures, 200, "\n  ")
        raise TgoError(f"{len(failures)} of the images cannot be used. Mend or remove:\n  {names}")


def decode(picture: Picture, options: Options) -> Image.Image:
    with _open(picture) as opened:
        image: Image.Image = opened
        if (values := deep_values(image, partial(_open, picture))) is not None:
            image = to_eight_bits(values, options.white)
            if turned := opened.getexif().get(ExifTags.Base.Orientation):
                image.getexif()[ExifTags.Base.Orientation] = turned
        elif options.enough:
            image.draft(None, (options.enough, options.enough))
        ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("RGB")


def is_lossless(picture: Picture) -> bool:
    """Whether the file's format always stores RGB pixels exactly."""
    with _open(picture) as image:
        is_lossy_tiff = "jpeg" in str(image.info.get("compression"))
        return image.format in LOSSLESS_FORMATS and image.mode != "P" and not is_lossy_tiff


def _decode_batch[T](
    pictures: Sequence[Picture], fit: Callable[[Image.Image], T], options: Options
) -> tuple[list[T], list[str]]:
    fitted, failures = [], []
    for picture in pictures:
        try:
            image = decode(picture, options)
        except Brighter:
            raise
        except UnidentifiedImageError:
            failures.append(f"{picture}: not an image in a format that Pillow reads")
        except Exception as error:  # decoders raise many kinds
            failures.append(f"{picture}: {getattr(error, 'strerror', None) or error}")
        else:
            fitted.append(fit(image))
    return fitted, failures


def _open(picture: Picture) -> Image.Image:
    if isinstance(picture, np.ndarray):
        return Image.fromarray(picture)
    file = picture if isinstance(picture, Path) else io.BytesIO(picture.read_bytes())
    too_large = ValueError(f"more than the limit of {MAX_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(file, formats=DECODERS)
    except Image.DecompressionBombError:
        raise too_large from None
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise too_large
    return image
