import json
from dataclasses import replace

import pytest
import torch

from raycap.models.bundle import Bundle
from raycap.models.captioner import FeatureCaptioner
from raycap.models.errors import RaycapError
from raycap.models.hardware import CPU_FP32
from raycap.models.seen import Seen
from support import tiny


def captions(bundle, features):
    return [caption.text for caption in FeatureCaptioner(bundle, CPU_FP32)(features)]


@pytest.mark.parametrize(("image", "layers"), tiny.ARCHITECTURES)
def test_a_bundle_comes_back_whole(image, layers, tmp_path):
    bundle = replace(tiny.bundle(image, layers), seen=Seen().plus(["x"]), curves=[{"loss": 1.0}])
    bundle.decoder.half().float()
    bundle.head.half().float()
    bundle.save(tmp_path)
    loaded, features = Bundle.load(tmp_path), tiny.features(4)
    assert {file.suffix for file in tmp_path.iterdir()} == {".json", ".safetensors"}
    assert len({file.stat().st_mode for file in tmp_path.iterdir()}) == 1
    torch.testing.assert_close(loaded.head.state_dict(), bundle.head.state_dict())
    assert captions(loaded, features) == captions(bundle, features)
    assert (loaded.basis.digest, loaded.curves) == (bundle.basis.digest, bundle.curves)
    assert "x" in loaded.seen


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda d: d.update(format=2), "Upgrade"),
        (lambda d: d["encoder"].update(sha256="0"), "other resnet50 weights"),
        (lambda d: d["vocabulary"]["words"].pop(), "damaged"),
        (lambda d: d.pop("decoder"), "damaged"),
    ],
)
def test_a_bundle_that_cannot_be_trusted_is_refused(change, cause, tmp_path):
    tiny.bundle().save(tmp_path)
    description = json.loads((tmp_path / "bundle.json").read_text())
    change(description)
    (tmp_path / "bundle.json").write_text(json.dumps(description))
    with pytest.raises(RaycapError, match=cause):
        Bundle.load(tmp_path)


def test_a_trained_encoder_travels_in_the_bundle_and_is_checked(tmp_path):
    bundle = tiny.bundle()
    cnn = bundle.backbone.load()
    cnn.layer4[2].conv3.weight.data.fill_(0.5)
    replace(bundle, backbone=bundle.backbone.retrained(cnn)).save(tmp_path)

    backbone = Bundle.load(tmp_path).backbone
    assert backbone.identity != bundle.backbone.identity
    assert torch.all(backbone.load().layer4[2].conv3.weight == 0.5)
    with (tmp_path / "encoder.safetensors").open("ab") as file:
        file.write(b"!")
    with pytest.raises(RaycapError, match="other resnet50 weights"):
        Bundle.load(tmp_path)
