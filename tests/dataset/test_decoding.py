import io

import numpy as np
import pytest
from PIL import Image

from privtune.dataset.decoding import UnreadableError, decode

from support import picture

UPRIGHT = picture(0)
GREY = UPRIGHT.convert("L")


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def turned(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(UPRIGHT.rotate(90, expand=True), kind, exif=exif.tobytes(), quality=95)


def half_transparent():
    image = UPRIGHT.convert("RGBA")
    image.paste((0, 0, 0, 0), (0, 0, 48, 64))
    seen = UPRIGHT.copy()
    seen.paste("white", (0, 0, 48, 64))
    return saved(image, "PNG"), seen


CASES = {
    **{
        kind: (saved(UPRIGHT, kind, quality=95), UPRIGHT)
        for kind in ("JPEG", "PNG", "WEBP", "HEIF")
    },
    **{f"turned {kind}": (turned(kind), UPRIGHT) for kind in ("JPEG", "WEBP", "HEIF")},
    **{kind: (saved(UPRIGHT, kind), UPRIGHT) for kind in ("PPM", "JPEG2000", "TGA")},
    "grey": (saved(GREY, "JPEG", quality=95), GREY),
    "cmyk": (saved(UPRIGHT.convert("CMYK"), "JPEG", quality=95), UPRIGHT),
    "16 bits": (saved(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), "PNG"), GREY),
    "alpha": half_transparent(),
}


@pytest.mark.parametrize("name", CASES)
def test_a_photo_decodes_to_what_a_person_sees(name):
    data, seen = CASES[name]
    image = decode(data)
    assert (image.mode, image.size) == ("RGB", (96, 64))
    assert np.abs(np.asarray(image, int) - np.asarray(seen.convert("RGB"))).mean() < 4


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF"])
def test_a_truncated_photo_is_refused(kind):
    data = CASES[kind][0]
    with pytest.raises(UnreadableError, match="damaged"):
        decode(data[: len(data) * 3 // 4])


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [12_000, 20_000])
def test_an_oversized_photo_is_refused(side):
    with pytest.raises(UnreadableError, match="120 megapixels"):
        decode(saved(Image.new("1", (side, side)), "PNG"))
