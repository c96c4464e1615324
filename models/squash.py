"""Resizes pictures of different sizes together, to the pixels that `images.decode` gives.

A GPU resizes a picture sooner than the host can ask it to. But resizing is linear, so a whole
batch takes a few matrix products in each direction.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from raycap.models.images import SIDE

_LUMA = 0.299, 0.587, 0.114
_NO_BLENDING = 8  # the draft at which libjpeg repeats a colour, and no longer interpolates


class Axis(NamedTuple):
    """One direction of a picture."""

    length: int
    draft: int  # libjpeg would average so many pixels as it decodes
    paired: bool  # libjpeg would have one colour for two of those averages


def squash(images: Sequence[Tensor], across: Sequence[Axis], down: Sequence[Axis]) -> Tensor:
    """Each [3, height, width] of uint8 → [images, SIDE, SIDE, 3]."""
    x = _stacked(images)
    x = x.half() if x.is_cuda else x.float()
    return _resized(_resized(x, across).mT, down).permute(0, 3, 2, 1).to(torch.uint8)


def _stacked(images: Sequence[Tensor]) -> Tensor:
    """[images, 3, most height, most width]. Beyond its own edges, a picture has any values."""
    shapes, device = torch.tensor([image.shape for image in images]), images[0].device
    _, height, width = shapes.amax(0).tolist()
    flat = torch.cat([*(image.flatten() for image in images), images[0].new_zeros(width)])
    starts = (shapes.prod(1).cumsum(0) - shapes.prod(1)).to(device)[:, None, None]
    _, heights, widths = shapes.to(device).T[..., None, None]
    planes, rows = torch.arange(3, device=device)[:, None], torch.arange(height, device=device)
    return flat.unfold(0, width, 1)[starts + (planes * heights + rows % heights) * widths]


def _resized(x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """[images, 3, rows, columns] → [images, 3, rows, SIDE], rounded as Pillow does."""
    distinct = {axis: n for n, axis in enumerate(set(axes))}
    which = torch.tensor([distinct[axis] for axis in axes], device=x.device)
    weights = _weights(torch.tensor(list(distinct), device=x.device), x.shape[3])
    rows = x.flatten(1, 2)
    sharp, soft = ((rows @ w.to(x.dtype)[which]).unflatten(1, (3, -1)) for w in weights)
    detail = (sharp - soft).unbind(1)  # which the brightness keeps, and the colour loses
    y: Tensor = soft + sum(
        share * plane[:, None] for share, plane in zip(_LUMA, detail, strict=True)
    )
    return y.round_().clamp_(0, 255)


def _weights(axes: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """[axes, size, SIDE]: Pillow's bicubic filter on libjpeg's averages, for the brightness and
    for the colour."""
    length, draft, paired = axes.T[..., None, None]
    places = torch.arange(size, device=axes.device)[:, None]
    boxes, inside = places // draft, places < length
    scale = (length / draft).ceil() / SIDE
    centres = (torch.arange(SIDE, device=axes.device) + 0.5) * scale
    d = ((boxes + 0.5 - centres) / scale.clamp(min=1)).abs().clamp(max=2)
    cubic = torch.where(d < 1, (1.5 * d - 2.5) * d * d + 1, 2 - ((d - 5) * d + 8) * d / 2)
    sharp = cubic * (inside / (length - boxes * draft).clamp(min=1).minimum(draft))
    sharp /= sharp.sum(1, keepdim=True)
    left, first, second, right = (
        sharp.take_along_dim(((boxes // 2 * 2 + n) * draft).clamp(min=0).minimum(length - 1), 1)
        for n in (-1, 0, 1, 2)
    )
    soft = torch.lerp(first + second, left + right, (draft < _NO_BLENDING) / 4) / 2
    return sharp, soft.where(inside & (paired == 1), sharp)
