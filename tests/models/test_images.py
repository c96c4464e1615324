import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from raycap.models.errors import ImageError, ImageTooLargeError
from raycap.models.images import MAX_BYTES, decode, try_decode
from support.tiny import encoded, picture


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("L", (9, 5), 100), "JPEG", (100, 100, 100)),
        (Image.new("CMYK", (9, 5), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("RGBA", (9, 5), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("I;16", (9, 5), 100 * 256), "PNG", (100, 100, 100)),
        (Image.new("RGB", (1, 1), "blue").convert("P"), "GIF", (0, 0, 255)),
    ],
)
def test_the_model_sees_what_a_viewer_shows(image, kind, colour):
    np.testing.assert_allclose(decode(encoded(image, kind)), np.full((224, 224, 3), colour), atol=3)


def test_a_photo_taken_sideways_is_stood_upright():
    image, exif = Image.new("RGB", (80, 40), "white"), Image.Exif()
    image.paste("black", (0, 0, 40, 40))
    exif[0x0112] = 6  # its left edge is the top
    pixels = decode(encoded(image, "JPEG", exif=exif))
    assert pixels[:100].max() < 20 < 235 < pixels[-100:].min()


@pytest.mark.parametrize(
    ("data", "cause"), [(b"", "empty"), (b"<html>", "not an image"), (picture()[:60], "damaged")]
)
def test_a_bad_file_says_what_is_wrong(data, cause):
    with pytest.raises(ImageError, match=cause):
        decode(data)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_001, 60_000])
def test_too_many_pixels_are_refused_by_the_header(side):
    header = b"IHDR" + struct.pack(">II", side, side) + picture()[24:29]
    data = picture()[:12] + header + struct.pack(">I", zlib.crc32(header)) + picture()[33:]
    with pytest.raises(ImageTooLargeError, match="256 megapixels"):
        decode(data)


def test_too_many_bytes_are_refused():
    with pytest.raises(ImageTooLargeError, match="64 MiB"):
        decode(bytes(MAX_BYTES + 1))


@given(st.sampled_from(["PNG", "JPEG", "WEBP", "GIF"]), st.integers(0, 400), st.binary(max_size=3))
def test_a_damaged_file_gives_pixels_or_an_image_error(kind, place, junk):
    data = encoded(Image.radial_gradient("L").resize((24, 24)), kind)
    result = try_decode(data[:place] + junk + data[place + 3 :])
    assert isinstance(result, ImageError) or result.shape == (224, 224, 3)
