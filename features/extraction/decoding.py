"""A photo's bytes as the upright RGB image that a person sees, and squares of it."""

import io
import math
import warnings

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from privtune.features.dataset import Floats

MAX_PIXELS = 120_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "BMP", "GIF", "TIFF")

pillow_heif.register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # ours is the limit
_open = Image.open  # importing Ultralytics replaces it with one that runs pip on a bad file


class UnreadableError(Exception):
    """The message is the reason, as the list of skipped photos gives it."""


def decode(data: bytes) -> Image.Image:
    too_large = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        image: Image.Image = _open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return _rgb(image)
    except Image.DecompressionBombError:
        raise UnreadableError(too_large) from None
    except UnidentifiedImageError:
        raise UnreadableError("not an image, or its header is damaged") from None
    except (OSError, EOFError, SyntaxError, ValueError, RuntimeError) as error:
        raise UnreadableError(f"truncated or damaged: {' '.join(str(error).split())}") from None


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255 instead of scaling them
        scale = 255 if image.mode == "F" else 1 / 257
        image = Image.fromarray((np.asarray(image) * scale).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def square(image: Image.Image, size: int, box: Floats | None = None) -> NDArray[np.uint8]:
    """Return `[size, size, 3]`: the image squashed, or the whole pixels under a box of left, top,
    width and height, which are at least one."""
    if box is not None:
        left, top = (min(max(0, math.floor(box[at])), image.size[at] - 1) for at in (0, 1))
        right = min(max(left + 1, math.ceil(box[0] + box[2])), image.width)
        bottom = min(max(top + 1, math.ceil(box[1] + box[3])), image.height)
        image = image.crop((left, top, right, bottom))
    return np.array(image.resize((size, size), Image.Resampling.BILINEAR))
