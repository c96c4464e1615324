"""The pretrained CNNs, frozen and rewritten for inference."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from raycap.models.errors import RaycapError
from raycap.models.hardware import CPU_FP32, Hardware
from raycap.models.winograd import WinogradConv

REGIONS = 7 * 7


class Features(NamedTuple):
    grid: Tensor  # [images, REGIONS, channels]
    vector: Tensor  # [images, size]

    def to(self, device: torch.device, dtype: torch.dtype) -> "Features":
        return Features(self.grid.to(device, dtype), self.vector.to(device, dtype))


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
    hub_id: str
    sha256: str
    pool: Callable[[Any, Tensor], Tensor]


ENCODERS = {
    "vgg16": EncoderSpec(
        "timm/vgg16.tv_in1k",
        "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
        _fc7,
    ),
    "resnet50": EncoderSpec(
        "timm/resnet50.a1_in1k",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        _mean,
    ),
    "clip-resnet50": EncoderSpec(
        "timm/resnet50_clip.openai",
        "95feb653fcddf239530c87f2b26bf5306fd7c3c20d8a1818d4e826099f12d677",
        _joint_vector,
    ),
}


def fetch_weights(name: str) -> Path:
    """The encoder's weights in the hub's cache. The hub is only called if they aren't there."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    hub_id = ENCODERS[name].hub_id
    if isinstance(cached := try_to_load_from_cache(hub_id, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(hub_id, "model.safetensors"))
    except OSError as error:
        raise RaycapError(
            f"Can't download {hub_id} from the model hub ({type(error).__name__}). "
            "Check the network, or point HF_HOME at a cache that holds it."
        ) from error


def load_cnn(name: str, weights: Path | None = None) -> nn.Module:
    """The network as timm defines it, with pretrained weights from a file or else the hub."""
    spec = ENCODERS[name]
    weights = weights or fetch_weights(name)
    with weights.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != spec.sha256:
            raise RaycapError(
                f"{weights} does not hold the weights of {spec.hub_id}: its checksum differs. "
                "Delete it, and they will be downloaded again."
            )
    with torch.device("meta"):  # skips a random initialisation that would take seconds
        cnn = random_cnn(name)
    cnn.load_state_dict(load_file(weights), assign=True)
    return cnn


def random_cnn(name: str) -> nn.Module:
    """The same network untrained, for checks and timings where there is no network."""
    import timm  # takes seconds, and most importers of this module never build a CNN

    cnn: nn.Module = timm.create_model(ENCODERS[name].hub_id.removeprefix("timm/"))
    return cnn.eval()


class Encoder:
    """Pixels to features. It takes over `cnn`, and rewrites it for `hardware`."""

    def __init__(self, name: str, cnn: nn.Module, hardware: Hardware) -> None:
        self.hardware, self.pool = hardware, ENCODERS[name].pool
        # A GPU wants large batches. A CPU is fastest when the activations stay in its cache.
        self.batch_size = 128 if hardware.device.type == "cuda" else 8
        self.cnn: Any = cnn.requires_grad_(False)
        _fold_batch_norms(cnn)
        cnn.to(hardware.device, hardware.dtype)
        _choose_convolutions(cnn, winograd=hardware == CPU_FP32)
        self.mean, self.std = (
            255 * torch.tensor(self.cnn.pretrained_cfg[key], device=hardware.device)
            for key in ("mean", "std")
        )

    @torch.inference_mode()
    def __call__(self, pixels: Tensor) -> Features:
        """pixels: [images, SIDE, SIDE, 3], uint8."""
        grids, vectors = [], []
        for batch in pixels.split(self.batch_size):
            x = (batch.to(self.hardware.device) - self.mean) / self.std
            maps = self.cnn.forward_features(x.to(self.hardware.dtype).permute(0, 3, 1, 2))
            grids.append(maps.flatten(2).mT)
            vectors.append(self.pool(self.cnn, maps))
        return Features(torch.cat(grids), torch.cat(vectors))


def _fold_batch_norms(cnn: nn.Module) -> None:
    for parent in list(cnn.modules()):
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                # Some of timm's norms carry their activation.
                setattr(parent, second, getattr(norm, "act", nn.Identity()))


def _choose_convolutions(cnn: nn.Module, winograd: bool) -> None:
    for path, conv in list(cnn.named_modules()):
        if not isinstance(conv, nn.Conv2d) or path.startswith("pre_logits"):
            continue
        if winograd and WinogradConv.suits(conv):
            cnn.set_submodule(path, WinogradConv(conv))
        else:
            conv.weight.data = conv.weight.data.contiguous(memory_format=torch.channels_last)
