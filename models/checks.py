"""Checks each fast path against the plain one, on the best hardware at hand.

    python -m raycap.models.checks

Like `timing`, it needs nothing but `models/`, so it runs on a bare GPU host.
"""

import io
from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import product
from typing import Any

import torch
from PIL import ExifTags, Image
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from raycap.models.basis import COMPONENTS
from raycap.models.bundle import STARTER, Bundle
from raycap.models.captioner import Caption, Captioner, FeatureCaptioner
from raycap.models.decoding import Decoding
from raycap.models.encoders import ENCODERS, REGIONS, Encoder, Features, normalise, random_cnn
from raycap.models.errors import ImageError
from raycap.models.hardware import CPU_FP32, Hardware
from raycap.models.images import SIDE, decode
from raycap.models.likelihood import caption_losses
from raycap.models.nvjpeg import decode_jpegs
from raycap.models.pictures import clouds
from raycap.models.search import search
from raycap.models.timing import describe


@torch.no_grad()
def plain_features(name: str, cnn: Any, pixels: Tensor) -> Features:
    """As timm computes them, in fp32."""
    maps = cnn.forward_features(normalise(cnn, pixels))
    return Features(maps.flatten(2).mT, cnn.forward_head(maps, pre_logits=name != "clip-resnet50"))


def relative_error(ours: Sequence[Any], theirs: Sequence[Any]) -> float:
    return max(float((a.cpu() - b).norm() / b.norm()) for a, b in zip(ours, theirs, strict=True))


def jpegs_decode_as_with_pillow(hardware: Hardware) -> None:
    files, picture = [], Image.open(io.BytesIO(clouds(1)[0]))
    sizes = (90, 130), (500, 375), (640, 480), (1001, 1499), (4000, 3000)
    for n, (size, subsampling) in enumerate(product(sizes, ("4:4:4", "4:2:2", "4:2:0"))):
        (exif := Image.Exif())[ExifTags.Base.Orientation] = n % 8 + 1
        picture.resize(size).save(file := io.BytesIO(), "JPEG", exif=exif, subsampling=subsampling)
        files.append(file.getvalue())
    groups = decode_jpegs([*files, files[0][:-99], b"not a JPEG"], hardware.device)
    decoded = {n: pixels for group in groups for n, pixels in zip(*group, strict=True)}
    assert sorted(decoded) == list(range(len(files)))
    for n, pixels in decoded.items():
        levels = (pixels.cpu().int() - torch.tensor(decode(files[n]))).abs().float().mean()
        assert levels < 1.5, f"JPEG {n} differs by {levels:.2f} levels on average"


def features_are_timms(hardware: Hardware) -> None:
    for name in ENCODERS:
        cnn, pixels = random_cnn(name), torch.randint(256, (3, SIDE, SIDE, 3), dtype=torch.uint8)
        for norm in cnn.modules():
            if isinstance(norm, nn.BatchNorm2d):  # some start at zero, which hides their branch
                nn.init.uniform_(norm.weight, 0.3, 0.9)
                nn.init.normal_(norm.bias, std=0.1)
        expected, encoder = plain_features(name, cnn, pixels), Encoder(name, cnn, hardware)
        encoder.batch_size = 1  # so that copies overlap
        assert (error := relative_error(encoder(pixels), expected)) < 0.05, f"{name}: {error:.3f}"


def _random_features(bundle: Bundle, images: int) -> Features:
    vector = torch.randn(images, len(bundle.basis.vector_mean))
    return Features(torch.randn(images, REGIONS, COMPONENTS), vector)


def captions_are_those_of_a_cpu(hardware: Hardware) -> None:
    """In fp32, where only a rare tie can tell them apart. The sizes reuse and fill out graphs."""
    bundle = Bundle.load(STARTER)
    ours = FeatureCaptioner(bundle, Hardware(hardware.device, torch.float32))
    theirs, same = FeatureCaptioner(bundle, CPU_FP32), []
    for images in (1, 13, 16, 1, 9):
        features = _random_features(bundle, images)
        same += [a.text == b.text for a, b in zip(ours(features), theirs(features), strict=True)]
    assert sum(same) >= len(same) - 1, f"{sum(same)} of {len(same)} are the same"


def gradients_are_those_of_a_cpu(hardware: Hardware) -> None:
    """Of sampled captions, in the precision that training uses."""
    bundle, gradients = Bundle.load(STARTER), []
    features, sampling = _random_features(bundle, 4), Decoding(top=3, temperature=0.7)
    for each in hardware, CPU_FP32:
        decoder = deepcopy(bundle.decoder).to(each.device, torch.float32).eval()
        features = features.to(each.device, torch.float32)
        with each.autocast():
            if each is hardware:
                tokens = search(decoder, features, sampling).tokens
            loss = caption_losses(decoder, features, tokens.to(each.device), 0.1).sum()
        gradients.append([parameters_to_vector(torch.autograd.grad(loss, [*decoder.parameters()]))])
    assert (error := relative_error(*gradients)) < 0.1, f"they differ by {error:.3f}"


def a_bad_file_costs_only_itself(hardware: Hardware) -> None:
    bundle, (photo,) = Bundle.load(STARTER), clouds(1)
    name = bundle.backbone.name
    Image.new("L", (9, 9)).save(png := io.BytesIO(), "PNG")
    files = [photo, photo[:999], png.getvalue(), b"", photo]
    results = Captioner(bundle, Encoder(name, random_cnn(name), hardware)).caption(files)
    assert list(map(type, results)) == [Caption, ImageError, Caption, ImageError, Caption]


CHECKS: tuple[Callable[[Hardware], None], ...] = (
    jpegs_decode_as_with_pillow,
    features_are_timms,
    captions_are_those_of_a_cpu,
    gradients_are_those_of_a_cpu,
    a_bad_file_costs_only_itself,
)

if __name__ == "__main__":
    torch.manual_seed(0)
    print(describe(Hardware.detect()))
    for check in CHECKS:
        check(Hardware.detect())
        print("passed:", check.__name__.replace("_", " "))
