"""Decodes many files at once, and on a GPU has nvJPEG take the ordinary JPEGs among them.

It follows `images.decode` step by step. Whatever is unusual or damaged goes to that decoder.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import ExifTags, Image
from torch import Tensor

from raycap.models.errors import ImageError
from raycap.models.images import DECODERS, MAX_BYTES, SIDE, try_decode

_MOST_PIXELS = 64_000_000  # in an image
_GROUP_PIXELS = 256_000_000  # in the GPU's memory at a time
_MOST_SHRINKING = 6  # beyond this Pillow's resizing takes a short cut, as for a panorama
# By EXIF orientation: whether to transpose, and which axes to flip after that.
_UPRIGHT = {
    1: (False, []),
    2: (False, [1]),
    3: (False, [0, 1]),
    4: (False, [0]),
    5: (True, []),
    6: (True, [1]),
    7: (True, [0, 1]),
    8: (True, [0]),
}


class _Jpeg(NamedTuple):
    data: bytes
    pixels: int
    draft: int  # by how much libjpeg would shrink it as it decodes
    orientation: int


def decode_all(files: Sequence[bytes], device: torch.device) -> list[Tensor | ImageError]:
    """Each as [SIDE, SIDE, 3] on `device`, or the reason that it can't be decoded."""
    done = decode_jpegs(files, device) if device.type == "cuda" else {}
    others = [n for n in range(len(files)) if n not in done]
    with ThreadPoolExecutor(DECODERS) as threads:
        rest = dict(zip(others, threads.map(try_decode, (files[n] for n in others)), strict=True))
    images = (done[n] if n in done else rest[n] for n in range(len(files)))
    return [
        i if isinstance(i, Tensor | ImageError) else torch.tensor(i, device=device) for i in images
    ]


def decode_jpegs(files: Sequence[bytes], device: torch.device) -> dict[int, Tensor]:
    """The ordinary JPEGs, by their place among `files`."""
    from torchvision.io import decode_jpeg

    done: dict[int, Tensor] = {}
    for group in _groups({n: jpeg for n, data in enumerate(files) if (jpeg := _ordinary(data))}):
        data = [torch.frombuffer(bytearray(j.data), dtype=torch.uint8) for j in group.values()]
        with suppress(RuntimeError):  # it doesn't tell which of them is damaged
            images = decode_jpeg(data, "RGB", device)
            done |= dict(zip(group, map(_squashed, images, group.values()), strict=True))
    return done


def _ordinary(data: bytes) -> _Jpeg | None:
    if len(data) > MAX_BYTES or not data.endswith(b"\xff\xd9"):  # nvJPEG accepts truncated files
        return None
    with suppress(
        OSError, SyntaxError, TypeError, ValueError, struct.error, Image.DecompressionBombError
    ):
        image = Image.open(io.BytesIO(data), formats=["JPEG"])
        width, pixels = image.width, image.width * image.height
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        image.draft(None, (SIDE, SIDE))
        if (
            (image.format, image.mode) == ("JPEG", "RGB")
            and image.info.get("adobe_transform") != 0  # stored as RGB, not as YCbCr
            and pixels <= _MOST_PIXELS
            and max(image.size) < _MOST_SHRINKING * SIDE
            and orientation in _UPRIGHT
        ):
            return _Jpeg(data, pixels, round(width / image.width), orientation)
    return None


def _groups(jpegs: dict[int, _Jpeg]) -> Iterator[dict[int, _Jpeg]]:
    groups: dict[int, dict[int, _Jpeg]] = {}
    pixels = 0
    for n, jpeg in jpegs.items():
        pixels += jpeg.pixels
        groups.setdefault(pixels // _GROUP_PIXELS, {})[n] = jpeg
    return iter(groups.values())


def _squashed(image: Tensor, jpeg: _Jpeg) -> Tensor:
    """[3, height, width] → [SIDE, SIDE, 3], upright."""
    x = F.avg_pool2d(image[None].float(), jpeg.draft, ceil_mode=True)
    for size in ((x.shape[2], SIDE), (SIDE, SIDE)):  # Pillow rounds after each direction
        x = F.interpolate(x, size, mode="bicubic", antialias=True).round_().clamp_(0, 255)
    x = x[0].to(torch.uint8).permute(1, 2, 0)
    transposed, flipped = _UPRIGHT[jpeg.orientation]
    return (x.transpose(0, 1) if transposed else x).flip(flipped)
