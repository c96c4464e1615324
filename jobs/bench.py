"""Times feature extraction beside the plain PyTorch script that it replaces."""

import os
import platform
import tempfile
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from raycap.models.backbone import Backbone
from raycap.models.encoders import ENCODERS
from raycap.models.hardware import Hardware
from raycap.models.images import SIDE
from raycap.pipelines.data.prepare import prepare
from raycap.pipelines.features import extract_features
from raycap.pipelines.offline.inputs import Inputs
from raycap.pipelines.recipes import check_choice

_BASELINE_BATCHES = (4, 8, 32)
_BASELINE_IMAGES = 96  # at each batch size: it has no start-up to spread, so a few give its rate


def bench_features(folder: Path, encoder: str, count: int) -> dict[str, object]:
    check_choice("encoder", encoder, ENCODERS)
    photos = list(islice(cycle(Path(entry.image) for entry in Inputs([str(folder)])), count))
    baseline = _plain_pytorch(photos[:_BASELINE_IMAGES], encoder)
    ours = _raycap(photos, encoder)
    hardware = Hardware.detect()
    return {
        "hardware": f"{os.cpu_count()} × {platform.machine()}, {hardware.device}, {hardware.dtype}",
        "encoder": encoder,
        "images": count,
        "plain_pytorch_per_second": baseline,
        "raycap_per_second": ours,
        "ratio": ours / baseline,
    }


def _raycap(photos: Sequence[Path], encoder: str) -> float:
    """The whole stage on an empty store: starting Ray and its actors, the PCA, and writing."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.dict(os.environ, RAYCAP_STORAGE=f"{scratch}/storage"),
    ):
        data = Path(scratch, "data")
        data.mkdir()
        for n, photo in enumerate(photos):  # a trailing number makes each copy a new image
            (data / f"{n}.jpg").write_bytes(photo.read_bytes() + str(n).encode())
        (data / "captions.txt").write_text("".join(f"{n}.jpg#0\ta\n" for n in range(len(photos))))
        started = time.perf_counter()
        extract_features(prepare(data), encoder)
        return len(photos) / (time.perf_counter() - started)


class _Photos(Dataset[Tensor]):
    def __init__(self, photos: Sequence[Path], mean: Sequence[float], std: Sequence[float]) -> None:
        self.photos = photos
        self.transform = transforms.Compose(
            [
                transforms.Resize((SIDE, SIDE)),
                transforms.ToTensor(),
                transforms.Normalize(mean, std),
            ]
        )

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> Tensor:
        tensor: Tensor = self.transform(Image.open(self.photos[index]).convert("RGB"))
        return tensor


@torch.inference_mode()
def _plain_pytorch(photos: Sequence[Path], encoder: str) -> float:
    """The same weights in fp32 on every core, warm, at the best of a few batch sizes."""
    device = Hardware.detect().device
    cnn = Backbone(encoder).load().to(device)
    statistics = vars(cnn)["pretrained_cfg"]
    data = _Photos(photos, statistics["mean"], statistics["std"])
    rates = []
    for batch_size in _BASELINE_BATCHES:
        loader = DataLoader(data, batch_size, num_workers=1, persistent_workers=True)
        cnn(next(iter(loader)).to(device))
        started = time.perf_counter()
        for batch in loader:
            cnn(batch.to(device)).cpu()
        rates.append(len(photos) / (time.perf_counter() - started))
    return max(rates)
