"""The one image decoder: training, offline jobs and the server all see the same pixels."""

import io
import os
import struct
from contextlib import suppress
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from raycap.models.errors import ImageError, ImageTooLargeError

Pixels = NDArray[np.uint8]

SIDE = 224
MAX_BYTES = 64 * 2**20
MAX_PIXELS = 256_000_000
# Decoding one image can take a gigabyte, so not all of a large machine's cores do so at once.
DECODERS = min(os.cpu_count() or 1, 8)
# Stored features and bundles name this. Change it whenever `decode` gives other pixels.
PREPROCESSING = "squash-224-bicubic"

# Pillow also opens formats such as EPS, by running other programs on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif", ".hif"),
)

# Pillow warns at this size and refuses at twice it. Its default would refuse legal images.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
# Photo editors leave colour profiles and histories in a PNG that are over Pillow's 1 MiB.
PngImagePlugin.MAX_TEXT_CHUNK = 2**24
_TOO_MANY_PIXELS = f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels"


def check_size(size: int) -> None:
    """Refuse a file by its length in bytes, so that callers can do so before reading it."""
    if size > MAX_BYTES:
        raise ImageTooLargeError(f"the image is over the limit of {MAX_BYTES // 2**20} MiB")


def decode(data: bytes) -> Pixels:
    """The whole picture as a viewer shows it, squashed to [SIDE, SIDE, 3] without cropping."""
    image = _open(data).resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3)
    return np.asarray(_in_rgb(image))


def try_decode(data: bytes) -> Pixels | ImageError:
    """For batches, where a bad image must not cost its neighbours."""
    try:
        return decode(data)
    except ImageError as error:
        return ImageError(str(error))  # a fresh one: the traceback would keep the pixels alive


def thumbnail(data: bytes, side: int = 320) -> Image.Image:
    """The same picture for people to look at, in its own proportions."""
    image = _open(data)
    image.thumbnail((side, side))
    return _in_rgb(image)


def _open(data: bytes) -> Image.Image:
    """Upright and opaque, in a mode that can be resized: RGB, grey or CMYK."""
    check_size(len(data))
    if not data:
        raise ImageError("the file is empty")
    try:
        image = Image.open(io.BytesIO(data), formats=_formats(data))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if image.format != "HEIF":  # whose draft is a stored preview, perhaps of another picture
            image.draft(None, (SIDE, SIDE))  # a JPEG then skips the detail that resizing would drop
        image.load()
        with suppress(SyntaxError, TypeError, ValueError, struct.error):  # viewers ignore bad EXIF
            ImageOps.exif_transpose(image, in_place=True)
        return _opaque(_eight_bit(image))
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise ImageTooLargeError(_TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        raise ImageError("the image is truncated or damaged: its header is unreadable") from None
    except Exception as error:  # Pillow's parsers raise many kinds on damaged files
        cause = " ".join(str(error).split())
        raise ImageError(f"the image is truncated or damaged: {cause}") from error


def _formats(data: bytes) -> list[str]:
    """Those that the file's first bytes claim it to be."""
    Image.init()
    known = (*_FORMATS, *(_heif() if data[4:8] == b"ftyp" else ()))
    if found := [name for name in known if (accepts := Image.OPEN[name][1]) and accepts(data[:16])]:
        return found
    if data[4:10] == b"ftyphe" and not _heif():
        raise ImageError("reading HEIC needs pillow-heif, which is not installed")
    raise ImageError(f"the file is not an image ({', '.join(_FORMATS)}, HEIC)")


@cache
def _heif() -> tuple[str, ...]:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        return ()
    register_heif_opener()
    return ("HEIF",)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow does this for deep colour, but would clip deep grey to white."""
    if image.mode[0] not in "IF":
        return image
    levels = np.asarray(image)
    if image.mode.startswith("I;16"):
        grey = levels >> 8
    else:  # 32 bits have no agreed white
        levels = np.nan_to_num(levels, posinf=0).clip(0)
        peak = levels.max()
        grey = levels * np.float32(255 / next((w for w in (1, 255, 65535) if peak <= w), peak))
    if "transparency" in image.info:
        grey[levels == image.info["transparency"]] = 255
    return Image.fromarray(grey.astype(np.uint8))


def _opaque(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    paper = Image.new("RGB", image.size, "white")
    paper.paste(image, mask=image)
    return paper


def _in_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms  # inks are far duller than the plain formula makes them

        with suppress(ImageCms.PyCMSError):
            inks, screen = io.BytesIO(profile), ImageCms.createProfile("sRGB")
            return ImageCms.buildTransform(inks, screen, "CMYK", "RGB").apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")
