"""The baseline of every benchmark: the PyTorch script that a good engineer would write.

It has the same weights, in fp32 and as timm defines the network, a `DataLoader`, batched beam
search and every core. It is timed warm, at its best batch size, and it stores nothing.
"""

import io
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from raycap.models.bundle import STARTER, Bundle
from raycap.models.encoders import Features
from raycap.models.images import SIDE
from raycap.models.search import search

_BATCHES = {"cpu": (4, 8, 32), "cuda": (32, 128, 256)}


class Photos(Dataset[Tensor]):
    def __init__(self, cnn: Any, sources: Sequence[Any], read: Callable[[Any], bytes]) -> None:
        self.sources, self.read = sources, read
        self.transform = transforms.Compose(
            [
                transforms.Resize((SIDE, SIDE), transforms.InterpolationMode.BICUBIC),
                transforms.ToTensor(),
                transforms.Normalize(cnn.pretrained_cfg["mean"], cnn.pretrained_cfg["std"]),
            ]
        )

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: int) -> Tensor:
        image = Image.open(io.BytesIO(self.read(self.sources[index])))
        tensor: Tensor = self.transform(image.convert("RGB"))
        return tensor


class PlainCaptioner:
    def __init__(self, bundle: Bundle, cnn: Any, device: torch.device) -> None:
        self.bundle, self.cnn, self.device = bundle, cnn.to(device), device
        self.decoder, self.basis = bundle.decoder.to(device), bundle.basis.to(device)

    @classmethod
    def starter(cls) -> "PlainCaptioner":
        bundle, device = Bundle.load(STARTER), "cuda" if torch.cuda.is_available() else "cpu"
        return cls(bundle, bundle.backbone.load(), torch.device(device))

    @torch.inference_mode()
    def __call__(self, batch: Tensor) -> list[str]:
        maps = self.cnn.forward_features(batch.to(self.device, non_blocking=True))
        features = self.basis.project(Features(maps.flatten(2).mT, self.cnn.forward_head(maps)))
        found = search(self.decoder, features, self.bundle.decoding)
        return list(map(self.bundle.vocabulary.decode, found.tokens[:, 0].tolist()))

    def one(self, data: bytes) -> str:
        return self(Photos(self.cnn, [data], bytes)[0][None])[0]


@torch.inference_mode()
def best_rate(work: Callable[[Tensor], object], photos: Photos, device: torch.device) -> float:
    """Images a second. Each batch size is tried on a fifth of the photos, and the best on all."""
    order: list[list[int]] = []
    cores = torch.get_num_threads()
    # Forking this process is unsafe once it has threads, and a fresh one imports torch for seconds.
    multiprocessing.set_forkserver_preload([__name__])
    loader = DataLoader(
        photos,
        batch_sampler=order,
        num_workers=cores,
        pin_memory=device.type == "cuda",
        persistent_workers=True,
        multiprocessing_context="forkserver",
    )

    def rate(size: int, count: int) -> float:
        order[:] = _batches(range(min(count, len(photos))), size)
        started = time.perf_counter()
        for batch in loader:
            work(batch)
        return sum(map(len, order)) / (time.perf_counter() - started)

    rate(1, cores)  # starts the workers
    best = max(_BATCHES[device.type], key=lambda size: rate(size, max(len(photos) // 5, size)))
    return rate(best, len(photos))


def _batches(indices: range, size: int) -> Iterable[list[int]]:
    return (list(indices[start : start + size]) for start in indices[::size])


if __name__ == "__main__":
    print(PlainCaptioner.starter().one(Path(sys.argv[1]).read_bytes()))
