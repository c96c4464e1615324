import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

from raycap.models.errors import ImageError, ImageTooLargeError
from raycap.models.images import MAX_BYTES, decode, thumbnail, try_decode
from support.tiny import encoded, picture

KINDS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF"]
WHITE, GREY = (255, 255, 255), (100, 100, 100)


def saved(image, kind, **options):
    if kind == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    return encoded(image, kind, **options)


def quarters():
    image = Image.new("RGB", (128, 64), "white")
    for colour, corner in {"red": (0, 0), "blue": (64, 0), "black": (0, 32)}.items():
        image.paste(Image.new("RGB", (64, 32), colour), corner)
    return image


def assert_quarters(pixels):
    expected = [[(255, 0, 0), (0, 0, 255)], [(0, 0, 0), WHITE]]
    np.testing.assert_allclose(pixels[56::112, 56::112], expected, atol=8)


def assert_plain(pixels, colour):
    np.testing.assert_allclose(pixels, np.full((224, 224, 3), colour), atol=3)


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_gives_the_same_picture(kind):
    assert_quarters(decode(saved(quarters(), kind)))


@pytest.mark.parametrize(
    ("mode", "value", "kinds", "colour"),
    [
        ("L", 100, "JPEG PNG TIFF AVIF HEIF", GREY),
        ("1", 1, "PNG BMP TIFF", WHITE),
        ("P", (0, 0, 255), "PNG GIF BMP TIFF", (0, 0, 255)),
        ("CMYK", (0, 255, 255, 0), "JPEG TIFF", (255, 0, 0)),
        ("I;16", 100 * 257, "PNG TIFF HEIF", GREY),
        ("I;16B", 100 * 257, "TIFF", GREY),
        ("I", 100 * 257, "TIFF", GREY),
        ("F", 100 / 255, "TIFF", GREY),
        ("RGBA", (0, 0, 0, 0), "PNG WEBP GIF TIFF AVIF HEIF", WHITE),
        ("RGBA", (0, 0, 0, 155), "PNG WEBP TIFF", GREY),
        ("LA", (0, 155), "PNG TIFF", GREY),
    ],
)
def test_the_model_sees_what_a_viewer_shows(mode, value, kinds, colour):
    for kind in kinds.split():
        data = saved(Image.new(mode, (64, 64), value), kind)
        assert_plain(decode(data), colour)
        assert thumbnail(data).mode == "RGB"


@pytest.mark.parametrize(("mode", "key"), [("P", 0), ("L", 9), ("I;16", 900), ("RGB", (1, 2, 3))])
def test_a_colour_that_stands_for_transparency_is_white(mode, key):
    assert_plain(decode(encoded(Image.new(mode, (9, 5), key), transparency=key)), WHITE)


def test_inks_are_read_by_their_profile_unless_it_is_broken():
    # An ICC profile whose one table prints any inks but black as L* = 42.4, a grey of 100.
    ramp = bytes(range(256))
    table = b"mft1" + struct.pack(">4x4B9i", 4, 3, 2, 0, *(np.eye(3, dtype=int).ravel() << 16))
    table += 4 * ramp + 8 * bytes([108, 128, 128, 0, 128, 128]) + 3 * ramp
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 2 << 24, b"prtrCMYKLab ", b"acsp")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    image = Image.new("CMYK", (9, 5), (0, 255, 255, 0))
    assert_plain(decode(encoded(image, "JPEG", icc_profile=profile)), GREY)
    assert_plain(decode(encoded(image, "JPEG", icc_profile=profile[:99])), (255, 0, 0))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_a_photo_is_stood_upright_whichever_way_it_was_taken(kind):
    turns = Image.Transpose
    stored = [turns.FLIP_LEFT_RIGHT, turns.ROTATE_180, turns.FLIP_TOP_BOTTOM, turns.TRANSPOSE]
    for orientation, turn in enumerate(
        [*stored, turns.ROTATE_90, turns.TRANSVERSE, turns.ROTATE_270], 2
    ):
        exif = Image.Exif()
        exif[0x0112] = orientation
        data = saved(quarters().transpose(turn), kind, exif=exif.tobytes())
        assert_quarters(decode(data))
        assert thumbnail(data).size == (128, 64)


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\x08"])
def test_broken_metadata_does_not_cost_the_photo(kind, exif):
    assert_quarters(decode(encoded(quarters(), kind, exif=exif)))


def test_a_png_may_carry_an_editors_long_history():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("history", "x" * 2**21, zip=True)
    assert_quarters(decode(encoded(quarters(), pnginfo=notes)))


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF", "AVIF", "HEIF", "MPO"])
def test_an_animation_gives_its_first_frame(kind):
    later = [ImageOps.invert(quarters())]
    assert_quarters(decode(saved(quarters(), kind, save_all=True, append_images=later)))


@pytest.mark.parametrize(
    ("size", "kind"),
    [((1, 1), "PNG"), ((60_000, 2), "JPEG"), ((1, 200_000), "PNG"), ((8660, 5774), "JPEG")],
)
def test_any_shape_fills_the_square(size, kind):
    assert_plain(decode(encoded(Image.new("RGB", size, GREY), kind)), GREY)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "empty"), (b"<html>", "not an image"), (b"\0\0\0\x18ftypmp42" * 9, "not an image")],
)
def test_a_bad_file_says_what_is_wrong(data, cause):
    with pytest.raises(ImageError, match=cause):
        decode(data)


@pytest.mark.filterwarnings("ignore:.*EXIF", "ignore:Truncated")
@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_file_says_so(kind):
    data = saved(Image.effect_mandelbrot((128, 128), (-2, -1, 1, 1), 50).convert("RGB"), kind)
    for length in (20, len(data) // 2, len(data) * 9 // 10):
        with pytest.raises(ImageError, match="truncated"):
            decode(data[:length])


def test_without_pillow_heif_only_heic_is_refused():
    avif, heic = saved(quarters(), "AVIF"), saved(quarters(), "HEIF")
    script = (
        "import sys; sys.modules['pillow_heif'] = None\n"
        "from raycap.models.images import try_decode\n"
        f"print(try_decode({avif}).shape, try_decode({heic}))"
    )
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said.startswith("(224, 224, 3) reading HEIC needs pillow-heif")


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


@given(st.sampled_from(KINDS), st.integers(0, 400), st.binary(max_size=3))
def test_a_damaged_file_gives_pixels_or_an_image_error(kind, place, junk):
    data = saved(Image.radial_gradient("L").resize((24, 24)), kind)
    result = try_decode(data[:place] + junk + data[place + 3 :])
    assert isinstance(result, ImageError) or result.shape == (224, 224, 3)
