import copy

import pytest
import torch

from raycap.models.backbone import Backbone
from raycap.models.basis import COMPONENTS, Basis
from raycap.models.captioner import Captioner
from raycap.models.encoders import ENCODERS, REGIONS, Encoder, Features, random_cnn
from raycap.models.errors import RaycapError
from raycap.models.hardware import CPU_FP32, Hardware
from raycap.models.tunable import TunableEncoder
from raycap.models.winograd import WinogradConv
from support import tiny


def pixels(images):
    return torch.randint(256, (images, 224, 224, 3), dtype=torch.uint8)


@torch.no_grad()
def plain(name, cnn, pixels):
    mean, std = (torch.tensor(cnn.pretrained_cfg[key]) for key in ("mean", "std"))
    maps = cnn.forward_features(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))
    vector = cnn.forward_head(maps, pre_logits=name != "clip-resnet50")
    return Features(maps.flatten(2).mT, vector)


def error(ours, theirs):
    return max(float((a.cpu() - b).norm() / b.norm()) for a, b in zip(ours, theirs, strict=True))


@pytest.mark.parametrize("name", ENCODERS)
def test_pretrained_features_are_timms(name):
    cnn, batch = Backbone(name).load(), pixels(3)
    expected = plain(name, cnn, batch)
    assert expected.grid.shape[:2] == (3, REGIONS)
    assert error(Encoder(name, copy.deepcopy(cnn), CPU_FP32)(batch), expected) < 1e-4
    assert error(Encoder(name, cnn, Hardware.detect())(batch), expected) < 0.2


@pytest.mark.gpu
@pytest.mark.parametrize("name", ENCODERS)
def test_a_gpu_gives_the_features_of_a_cpu(name):
    cnn, batch = random_cnn(name), pixels(3)
    expected = plain(name, cnn, batch)
    assert error(Encoder(name, cnn, Hardware.detect())(batch), expected) < 0.1


@pytest.mark.gpu
def test_a_gpu_captions():
    encoder = Encoder("resnet50", random_cnn("resnet50"), Hardware.detect())
    (caption,) = Captioner(tiny.bundle(channels=2048), encoder).caption([tiny.picture()])
    assert set(caption.text.lower().split()) <= set(tiny.WORDS)


def test_other_weights_are_refused(tmp_path):
    (tmp_path / "weights").write_bytes(b"not these")
    with pytest.raises(RaycapError, match="checksum"):
        Backbone("resnet50", copy=tmp_path / "weights").load()


@pytest.mark.parametrize("shape", [(1, 7, 7), (3, 14, 9), (2, 61, 112)])
@torch.no_grad()
def test_winograd_equals_convolution(shape):
    conv, x = torch.nn.Conv2d(64, 8, 3, padding=1), torch.randn(shape[0], 64, *shape[1:])
    torch.testing.assert_close(WinogradConv(conv)(x), conv(x), atol=1e-4, rtol=0)


def test_a_basis_keeps_the_directions_that_vary_at_unit_scale():
    scales = torch.cat([torch.full([COMPONENTS], 7.0), torch.full([44], 0.01)])
    features = Features(torch.randn(60, REGIONS, 300) * scales + 3, torch.randn(60, 9) * 5 + 1)
    basis = Basis.fit(features)
    assert basis.components[COMPONENTS:].abs().max() < 1e-3
    for reduced in basis.project(features):
        assert (float(reduced.mean()), float(reduced.var())) == pytest.approx((0, 1), abs=0.01)


def test_a_tunable_encoder_starts_as_the_frozen_one_and_learns_in_its_last_stage():
    cnn, basis, batch = Backbone("resnet50").load(), tiny.bundle(channels=2048).basis, pixels(1)
    features = TunableEncoder("resnet50", cnn, basis)(batch)
    features.grid.sum().backward()
    learning = {name.split(".")[0] for name, w in cnn.named_parameters() if w.grad is not None}
    assert learning == {"layer4"}
    assert (
        error([f.detach() for f in features], basis.project(plain("resnet50", cnn, batch))) < 1e-4
    )
