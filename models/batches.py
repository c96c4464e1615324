"""Many files as batches of pixels, on the device that will look at them."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain, pairwise

import torch
from torch import Tensor

from raycap.models.errors import ImageError
from raycap.models.images import DECODERS, SIDE, try_decode
from raycap.models.nvjpeg import decode_jpegs
from raycap.models.transfer import aside, taken_over

# [good files, SIDE, SIDE, 3], and for every file the reason that it is not among them.
Batch = tuple[Tensor, list[ImageError | None]]


def decode_batches(files: Iterable[bytes], size: int, device: torch.device) -> Iterator[Batch]:
    """The next batch is decoded while the caller works on this one."""
    with ThreadPoolExecutor(1) as thread:
        started = (thread.submit(_decode, batch, device) for batch in batched(files, size))
        for decoding, _ in pairwise(chain(started, [None])):
            assert decoding
            pixels, errors = decoding.result()
            yield taken_over(pixels), errors


def _decode(files: Sequence[bytes], device: torch.device) -> Batch:
    errors: list[ImageError | None] = [None] * len(files)
    with aside(device), ThreadPoolExecutor(DECODERS) as threads:
        pixels = torch.empty(len(files), SIDE, SIDE, 3, dtype=torch.uint8, device=device)
        left = dict(enumerate(files))
        for places, group in decode_jpegs(files, device) if pixels.is_cuda else ():
            pixels[places] = group
            for place in places:
                del left[place]
        for place, image in zip(left, threads.map(try_decode, left.values()), strict=True):
            if isinstance(image, ImageError):
                errors[place] = image
            else:
                pixels[place] = torch.tensor(image)
        return pixels[[error is None for error in errors]] if any(errors) else pixels, errors
