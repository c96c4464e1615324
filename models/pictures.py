"""Made-up pictures, for checks and timings where there are no photos, or none so large."""

import io

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

_GRAIN = 4  # levels. An enlargement without a sensor's noise would be too quick to decode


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


def enlarged(data: bytes, megapixels: float) -> bytes:
    image = Image.open(io.BytesIO(data)).convert("RGB")
    factor = (megapixels * 1e6 / (image.width * image.height)) ** 0.5
    pixels = np.asarray(image.resize((round(image.width * factor), round(image.height * factor))))
    grain = _GRAIN * np.random.default_rng(0).standard_normal((*pixels.shape[:2], 1), np.float32)
    image = Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8))
    image.save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue()
