"""Made-up pictures, for checks and timings where there are no photos."""

import io

import torch
import torch.nn.functional as F
from PIL import Image


def clouds(count: int) -> list[bytes]:
    """640 × 480 JPEGs of noise at every scale, which take about as long as photos to decode."""
    random, files = torch.Generator().manual_seed(0), []
    for _ in range(count):
        layers = (torch.randn(1, 3, 3 * 2**n, 4 * 2**n, generator=random) for n in range(8))
        x = torch.cat([F.interpolate(n, (480, 640), mode="bilinear") for n in layers]).sum(0)
        pixels = (128 + 20 * x).clamp(0, 255).byte().permute(1, 2, 0).numpy()
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    return files
