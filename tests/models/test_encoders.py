import copy
import random
from pathlib import Path

import pytest
import torch

from raycap.jobs.scenes import Scene
from raycap.models.backbone import Backbone
from raycap.models.basis import COMPONENTS, Basis
from raycap.models.batches import decode_batches
from raycap.models.bundle import STARTER, Bundle
from raycap.models.checks import plain_features, relative_error
from raycap.models.encoders import ENCODERS, REGIONS, Encoder, Features
from raycap.models.errors import RaycapError
from raycap.models.hardware import CPU_FP32, Hardware
from raycap.models.tunable import TunableEncoder
from raycap.models.winograd import WinogradConv
from support import tiny


def pixels(images):
    return torch.randint(256, (images, 224, 224, 3), dtype=torch.uint8)


@pytest.mark.parametrize("name", ENCODERS)
def test_pretrained_features_are_timms(name):
    cnn, batch = Backbone(name).load(), pixels(3)
    expected = plain_features(name, cnn, batch)
    assert expected.grid.shape[:2] == (3, REGIONS)
    assert relative_error(Encoder(name, copy.deepcopy(cnn), CPU_FP32)(batch), expected) < 1e-4
    assert relative_error(Encoder(name, cnn, Hardware.detect())(batch), expected) < 0.2


@pytest.mark.skipif(not Hardware.detect().int8, reason="this CPU has no AVX2")
@pytest.mark.parametrize("dtype", sorted({torch.float32, Hardware.detect().dtype}, key=str))
def test_int8_keeps_the_features_of_photos_and_drawings(photos, dtype):
    bundle, scene = Bundle.load(STARTER), Scene("large", "red", "circle", "white")
    files = [*map(Path.read_bytes, list(photos)[:5]), tiny.encoded(scene.draw(random.Random(0)))]
    ((batch, _),) = decode_batches(files, len(files), CPU_FP32.device)
    expected = bundle.basis.project(plain_features("clip-resnet50", bundle.backbone.load(), batch))
    ours = bundle.backbone.encoder(Hardware(CPU_FP32.device, dtype, int8=True))(batch)
    for a, b in zip(bundle.basis.project(ours), expected, strict=True):
        assert torch.cosine_similarity(a.flatten(1), b.flatten(1)).min() > 0.98


def test_only_the_weights_that_were_measured_run_in_int8():
    assert Backbone("clip-resnet50").calibration()
    assert Backbone("clip-resnet50", trained=b"its own").calibration() is None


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
        relative_error(
            [f.detach() for f in features], basis.project(plain_features("resnet50", cnn, batch))
        )
        < 1e-4
    )
