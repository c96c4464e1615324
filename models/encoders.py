"""The pretrained CNNs, frozen and rewritten for inference."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raycap.models import fusion, int8
from raycap.models.hardware import Hardware
from raycap.models.hub import HubFile
from raycap.models.images import SIDE
from raycap.models.transfer import overlapped

REGIONS = 7 * 7


class Features(NamedTuple):
    grid: Tensor  # [images, REGIONS, channels]
    vector: Tensor  # [images, size]

    def to(self, device: torch.device, dtype: torch.dtype) -> "Features":
        return Features(self.grid.to(device, dtype), self.vector.to(device, dtype))

    def take(self, images: list[int]) -> "Features":
        return Features(self.grid[images], self.vector[images])


def _fc7(cnn: Any, maps: Tensor) -> Tensor:
    # timm keeps these layers as convolutions, which would repack 400 MB of weights at each call.
    x = maps
    for layer in (cnn.pre_logits.fc1, cnn.pre_logits.fc2):
        x = F.linear(x.flatten(1), layer.weight.flatten(1), layer.bias).relu()
    return x


def _mean(cnn: Any, maps: Tensor) -> Tensor:
    return maps.mean((2, 3))


def _joint_vector(cnn: Any, maps: Tensor) -> Tensor:
    """CLIP's attention pooling. Only the first query is used, so keys and values are never made:
    the query goes back through the key matrix, and regions are mixed before the value matrix."""
    pool, heads = cnn.head, cnn.head.num_heads
    x = maps.flatten(2).mT
    x = torch.cat([x.mean(1, keepdim=True), x], 1) + pool.pos_embed
    query = pool.q(x[:, 0]).unflatten(1, (heads, -1)) * pool.scale
    probe = torch.einsum("bhd,hdc->bhc", query, pool.k.weight.unflatten(0, (heads, -1)))
    mixed = (probe @ x.mT).softmax(-1) @ x
    values = torch.einsum("bhc,hdc->bhd", mixed, pool.v.weight.unflatten(0, (heads, -1)))
    vector: Tensor = pool.proj(values.flatten(1) + pool.v.bias)
    return vector


@dataclass(frozen=True)
class EncoderSpec:
    weights: HubFile
    pool: Callable[[Any, Tensor], Tensor]
    last_stage: tuple[str, ...]  # how its weights' names begin


ENCODERS = {
    "vgg16": EncoderSpec(
        HubFile(
            "timm/vgg16.tv_in1k", "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8"
        ),
        _fc7,
        ("features.24.", "features.26.", "features.28."),
    ),
    "resnet50": EncoderSpec(
        HubFile(
            "timm/resnet50.a1_in1k",
            "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        ),
        _mean,
        ("layer4.",),
    ),
    "clip-resnet50": EncoderSpec(
        HubFile(
            "timm/resnet50_clip.openai",
            "95feb653fcddf239530c87f2b26bf5306fd7c3c20d8a1818d4e826099f12d677",
        ),
        _joint_vector,
        ("stages.3.",),
    ),
}


def random_cnn(name: str) -> nn.Module:
    """The network untrained, for checks and timings where there is no network."""
    import timm  # takes seconds, and most importers of this module never build a CNN

    cnn: nn.Module = timm.create_model(ENCODERS[name].weights.hub_id.removeprefix("timm/"))
    return cnn.eval()


def normalise(cnn: Any, pixels: Tensor) -> Tensor:
    """[images, SIDE, SIDE, 3] of uint8 → [images, 3, SIDE, SIDE], still channels-last in memory."""
    x = pixels.float()
    mean, std = (_row_of(cnn.pretrained_cfg[key], x.device) for key in ("mean", "std"))
    x.flatten(2).sub_(mean).div_(std)
    return x.permute(0, 3, 1, 2)


@cache
def _row_of(colour: tuple[float, ...], device: torch.device) -> Tensor:
    """Broadcasting over three channels at a time can't be vectorised."""
    return (255 * torch.tensor(colour, device=device)).repeat(SIDE)


def pool(name: str, cnn: nn.Module, maps: Tensor) -> Features:
    return Features(maps.flatten(2).mT, ENCODERS[name].pool(cnn, maps))


def _rewritten(
    cnn: nn.Module, hardware: Hardware, calibration: int8.Statistics | None
) -> nn.Module:
    maps = fusion.traced(cnn)
    if hardware.device.type == "cpu":
        if hardware.dtype == torch.float32 and not calibration:
            fusion.use_winograd(maps)
        if torch.backends.mkldnn.is_available():
            fusion.fuse(maps)
    elif torch.version.cuda:  # AMD's cards also go by that name, and have no cuDNN
        fusion.fuse(maps, fusion.CudnnConv)
    if calibration:
        int8.quantise(maps, calibration)
    # Rounding the pixels and the first filters to bf16 costs CLIP as much as all the rest.
    fusion.narrow(maps, hardware.dtype, exact_layers=1 if calibration else 0)
    cnn.to(hardware.device, hardware.dtype)
    return maps.to(hardware.device)


class Encoder:
    """Pixels to features. It takes over `cnn`, and rewrites it for `hardware`."""

    def __init__(
        self,
        name: str,
        cnn: nn.Module,
        hardware: Hardware,
        calibration: int8.Statistics | None = None,
    ) -> None:
        self.name, self.cnn, self.hardware = name, cnn.requires_grad_(False), hardware
        self.feature_maps = _rewritten(cnn, hardware, calibration if hardware.int8 else None)
        # A GPU wants large batches. A CPU is fastest when the activations stay in its cache.
        on_gpu = hardware.device.type == "cuda"
        self.batch_size = 128 if on_gpu else min(2 * torch.get_num_threads(), 8)

    @torch.inference_mode()
    def __call__(self, pixels: Tensor) -> Features:
        device, dtype = self.hardware.device, self.hardware.dtype
        batches = overlapped(pixels.split(self.batch_size), device)
        maps = [self.feature_maps(normalise(self.cnn, batch)).to(dtype) for batch in batches]
        return pool(self.name, self.cnn, torch.cat(maps))
