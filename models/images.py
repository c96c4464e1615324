"""The one image decoder: training, offline jobs and the server all see the same pixels."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from raycap.models.errors import ImageError, ImageTooLargeError

Pixels = NDArray[np.uint8]

SIDE = 224
MAX_BYTES = 64 * 2**20
MAX_PIXELS = 256_000_000
# Stored features and bundles name this. Change it whenever `decode` gives other pixels.
PREPROCESSING = "squash-224-bicubic"

# Pillow also opens formats such as EPS, by running other programs on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif")

# Pillow warns at this size and refuses at twice it. Its default would refuse legal images.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
_TOO_MANY_PIXELS = f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels"


def check_size(size: int) -> None:
    """Refuse a file by its length in bytes, so that callers can do so before reading it."""
    if size > MAX_BYTES:
        raise ImageTooLargeError(f"the image is over the limit of {MAX_BYTES // 2**20} MiB")


def decode(data: bytes) -> Pixels:
    """The whole picture as a viewer shows it, squashed to [SIDE, SIDE, 3] without cropping."""
    return np.asarray(_open(data).resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3))


def thumbnail(data: bytes, side: int = 320) -> Image.Image:
    """The same picture for people to look at, in its own proportions."""
    image = _open(data)
    image.thumbnail((side, side))
    return image


def _open(data: bytes) -> Image.Image:
    check_size(len(data))
    if not data:
        raise ImageError("the file is empty")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.draft(None, (SIDE, SIDE))  # a JPEG then skips the detail that resizing would drop
        ImageOps.exif_transpose(image, in_place=True)
        image.load()
        return _as_rgb(image)
    except Image.DecompressionBombError:
        raise ImageTooLargeError(_TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        raise ImageError(f"the file is not an image ({', '.join(_FORMATS)})") from None
    except Exception as error:  # Pillow's parsers raise many kinds on damaged files
        raise ImageError(f"the image is damaged: {error}") from error


def try_decode(data: bytes) -> Pixels | ImageError:
    """For batches, where a bad image must not cost its neighbours."""
    try:
        return decode(data)
    except ImageError as error:
        return ImageError(str(error))  # a fresh one: the traceback would keep the pixels alive


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # `convert` would clip these to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
