"""What a GPU does to a batch of files, as far as a CPU can do the same."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from raycap.models import nvjpeg
from raycap.models.batches import decode_batches
from raycap.models.images import decode
from raycap.models.squash import Axis, squash
from support import tiny

CPU = torch.device("cpu")


def squashed(images, paired=False):
    down, across = ([Axis(image.shape[n], 1, paired) for image in images] for n in (1, 2))
    return squash(images, across, down)


def levels_from_pillows(pixels, image):
    file = tiny.encoded(Image.fromarray(image.permute(1, 2, 0).numpy()), "BMP")
    return np.abs(pixels.numpy().astype(int) - decode(file))


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 600), st.integers(1, 600)), min_size=1, max_size=3))
def test_pictures_of_any_sizes_are_resized_together_as_by_pillow(sizes):
    # Far from black and white, where it matters which direction Pillow clips first.
    images = [torch.randint(64, 192, (3, *size), dtype=torch.uint8) for size in sizes]
    for pixels, image in zip(squashed(images), images, strict=True):
        assert levels_from_pillows(pixels, image).max() <= 2


def test_repeated_colours_come_out_as_interpolated_ones():
    brightness, tint = 98 + 60 * torch.rand(1, 60, 80), 80 * torch.rand(1, 1, 30, 40) - 40
    neutral = torch.tensor([1, -0.299 / 0.587, 0])[:, None, None]
    repeated, interpolated = (
        (brightness + neutral * F.interpolate(tint, scale_factor=2, mode=mode)[0]).round().byte()
        for mode in ("nearest", "bilinear")
    )
    assert levels_from_pillows(squashed([repeated], paired=True)[0], interpolated).mean() < 0.5
    assert levels_from_pillows(squashed([repeated])[0], interpolated).mean() > 3


def test_a_group_fits_in_memory_however_its_shapes_differ(monkeypatch):
    monkeypatch.setattr(nvjpeg, "_GROUP_PIXELS", 3 * 400 * 300)
    sizes = [(400, 300), (230, 1000), (400, 300), (400, 300), (400, 300), (9, 9)]
    files = [tiny.encoded(Image.new("RGB", size), "JPEG") for size in sizes]
    assert [places for places, _ in nvjpeg.decode_jpegs(files, CPU)] == [[5], [1], [0, 2, 3], [4]]


@pytest.mark.parametrize("count", [0, 1, 3, 7])
def test_batches_keep_the_order_of_their_files_and_errors(count):
    files = [b"" if n % 3 == 0 else tiny.picture((n, 0, 0)) for n in range(count)]
    found = []
    for pixels, errors in decode_batches(iter(files), 3, CPU):
        reds = iter(pixels[:, 0, 0, 0].tolist())
        found += [str(error) if error else next(reds) for error in errors]
    assert found == ["the file is empty" if n % 3 == 0 else n for n in range(count)]
