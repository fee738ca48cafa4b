"""Decoding a photo's bytes into the upright RGB image that a person sees, and resizing it."""

import io
import math
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 120_000_000
_ORIENTATIONS_ON_THE_SIDE = (5, 6, 7, 8)
_NOT_DECODED = {"EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG"}
"""Pillow only recognises these formats, or has another program run the file."""

pillow_heif.register_heif_opener()
# Pillow warns below `MAX_PIXELS`, about photos that we accept.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Importing Ultralytics replaces `Image.open` with a function that runs pip on a bad file.
_pillow_open = Image.open


class UnreadableError(Exception):
    """A photo cannot be decoded. The message is the reason for the list of skipped photos."""


def is_image(path: Path) -> bool:
    """Return whether a file starts as an image that `decode` knows, whatever it is called."""
    try:
        with warnings.catch_warnings(action="ignore"), _pillow_open(path, formats=_formats()):
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:
        return False


@cache
def _formats() -> list[str]:
    Image.preinit()  # The usual formats are then tried first.
    Image.init()
    return [name for name in Image.ID if name not in _NOT_DECODED]


def decode(data: bytes) -> Image.Image:
    """Return the photo in RGB, turned upright by its EXIF data."""
    try:
        image: Image.Image = _pillow_open(io.BytesIO(data), formats=_formats())
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return _to_rgb(image)
    except Image.DecompressionBombError:
        megapixels = MAX_PIXELS // 10**6
        raise UnreadableError(f"larger than the limit of {megapixels} megapixels") from None
    except UnidentifiedImageError:
        raise UnreadableError("not an image, or its header is damaged") from None
    except MemoryError:
        raise
    except Exception as error:
        # Each of Pillow's decoders fails in ways of its own.
        cause_on_one_line = " ".join(str(error).split())
        raise UnreadableError(f"truncated or damaged: {cause_on_one_line}") from None


def upright_size(path: Path) -> tuple[int, int]:
    """Return the width and height that `decode` gives a photo, from its header alone."""
    with warnings.catch_warnings(action="ignore"), _pillow_open(path, formats=_formats()) as image:
        # A PNG's own method would decode the whole file.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        width, height = image.size
        # Pillow gives the size of a TIFF as it is once turned.
        is_turned = orientation in _ORIENTATIONS_ON_THE_SIDE and image.format != "TIFF"
    return (height, width) if is_turned else (width, height)


def _to_rgb(image: Image.Image) -> Image.Image:
    # Pillow would clip 16-bit and floating-point pixels at 255 instead of scaling them.
    if image.mode.startswith(("I", "F")):
        scale = 255 if image.mode == "F" else 1 / 257
        scaled = (np.asarray(image) * scale).round()
        image = Image.fromarray(scaled.clip(0, 255).astype(np.uint8))

    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))

    return image if image.mode == "RGB" else image.convert("RGB")


def resize_to_square(
    image: Image.Image, size: int, box: NDArray[np.float32] | None = None
) -> NDArray[np.uint8]:
    """Return the image, or the part under `box`, stretched to `[size, size, 3]`.

    A box is left, top, width and height. It is widened to whole pixels, and always covers at least
    one pixel of the image.
    """
    if box is not None:
        box_left, box_top, box_width, box_height = box
        left = min(max(0, math.floor(box_left)), image.width - 1)
        top = min(max(0, math.floor(box_top)), image.height - 1)
        right = min(max(left + 1, math.ceil(box_left + box_width)), image.width)
        bottom = min(max(top + 1, math.ceil(box_top + box_height)), image.height)
        image = image.crop((left, top, right, bottom))
    return np.array(image.resize((size, size), Image.Resampling.BILINEAR))
