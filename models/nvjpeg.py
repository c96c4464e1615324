"""Decodes ordinary JPEGs on a GPU, to the pixels that `images.decode` gives.

Whatever is unusual or damaged is left to that decoder.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from raycap.models.images import MAX_BYTES, SIDE
from raycap.models.squash import Axis, squash

_MOST_PIXELS = 64_000_000  # in an image
_GROUP_PIXELS = 192_000_000  # in the GPU's memory at a time, at 15 bytes each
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
    across: Axis
    down: Axis
    orientation: int
    place: int


def decode_jpegs(
    files: Sequence[bytes], device: torch.device
) -> Iterator[tuple[list[int], Tensor]]:
    """Groups of the ordinary JPEGs: their places among `files`, and their pixels."""
    from torchvision.io import decode_jpeg

    jpegs = (_ordinary(data, place, device) for place, data in enumerate(files))
    for group in _groups(sorted(filter(None, jpegs))):
        across, down, orientations, places = map(list, zip(*group, strict=True))
        data = [from_dlpack(np.frombuffer(files[place], np.uint8)) for place in places]
        if device.type == "cuda":
            # torchvision takes memory that this stream has freed, and fills it in another.
            torch.cuda.current_stream(device).synchronize()
        try:
            images = decode_jpeg(data, "RGB", device)
        except RuntimeError:  # it doesn't tell which of them is damaged
            continue
        pixels = squash(images, across, down)
        for n, orientation in enumerate(orientations):
            if orientation != 1:
                transposed, flipped = _UPRIGHT[orientation]
                pixels[n] = (pixels[n].transpose(0, 1) if transposed else pixels[n]).flip(flipped)
        yield places, pixels


def _ordinary(data: bytes, place: int, device: torch.device) -> _Jpeg | None:
    if len(data) > MAX_BYTES or not data.endswith(b"\xff\xd9"):  # nvJPEG accepts truncated files
        return None
    with suppress(
        OSError, SyntaxError, TypeError, ValueError, struct.error, Image.DecompressionBombError
    ):
        image: Any = Image.open(io.BytesIO(data), formats=["JPEG"])
        width, height = image.size
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        image.draft(None, (SIDE, SIDE))
        if (
            (image.format, image.mode) == ("JPEG", "RGB")
            and image.info.get("adobe_transform") != 0  # stored as RGB, not as YCbCr
            and not image.info.get("progressive")  # which nvJPEG does on one core of the host
            and width * height <= _MOST_PIXELS
            and max(image.size) < _MOST_SHRINKING * SIDE
            and orientation in _UPRIGHT
        ):
            draft, (luma, chroma, _) = round(width / image.width), image.layer
            paired = [luma[n] == 2 * chroma[n] for n in (1, 2)]
            # For a draft, libjpeg decodes 4:2:0's colour at twice the size. Otherwise it
            # interpolates, which nvJPEG doesn't. On a CPU, torchvision has done so already.
            if (all(paired) and draft > 1) or (device.type == "cpu" and draft == 1):
                paired = [False, False]
            across, down = map(Axis, (width, height), (draft, draft), paired)
            return _Jpeg(across, down, orientation, place)
    return None


def _groups(jpegs: Sequence[_Jpeg]) -> Iterator[list[_Jpeg]]:
    """Of JPEGs in order of width. Each takes the room of its group's widest and tallest."""
    group: list[_Jpeg] = []
    height = 0
    for jpeg in jpegs:
        height = max(height, jpeg.down.length)
        room = max(jpeg.across.length, SIDE) * max(height, SIDE)
        if group and (len(group) + 1) * room > _GROUP_PIXELS:
            yield group
            group, height = [], jpeg.down.length
        group.append(jpeg)
    if group:
        yield group
