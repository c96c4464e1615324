"""A ratio means something only if the baseline does the same work."""

from pathlib import Path

import pytest
import torch
from PIL import Image

from raycap.jobs.bench.photos import copies, originals
from raycap.jobs.bench.plain_training import PlainLearner
from raycap.models.captioner import Captioner
from raycap.models.hardware import CPU_FP32
from raycap.models.plain import PlainCaptioner
from raycap.pipelines.training.objectives import Likelihood
from support import tiny
from support.command import raycap, raycap_json


def test_the_plain_script_writes_our_captions(photos):
    files, plain = list(map(Path.read_bytes, photos))[:4], PlainCaptioner.starter()
    ours = Captioner.load(hardware=CPU_FP32).caption(files)
    assert list(map(plain.one, files)) == [caption.text for caption in ours]


@pytest.mark.parametrize("image", ["attention", "grounded"])
def test_plain_training_has_our_gradients(image):
    objective, features = Likelihood(tiny.bundle(image), 0.1), tiny.features(3)
    captions = [["a dog", "a cat sleeps on grass"], ["dog"], ["a dog runs", "a cat", "grass"]]
    weights, tally = list(objective.bundle.decoder.parameters()), objective(features, captions)
    plain = PlainLearner(objective, 1e-3, CPU_FP32.device).loss(features, captions)
    losses = tally.loss / tally.tokens, plain
    torch.testing.assert_close(*(torch.autograd.grad(loss, weights) for loss in losses))


def test_photos_are_enlarged_and_copied_in_turn(tmp_path):
    for colour in ("blue", "red"):
        (tmp_path / f"{colour}.png").write_bytes(tiny.picture(colour))
    files = originals(str(tmp_path), megapixels=1.08)
    paths = copies(f"{tmp_path}/copies", files, 5)
    assert [Path(path).read_bytes() for path in paths] == [*files, *files, files[0]]
    assert Image.open(paths[4]).size == (1200, 900)


def test_the_command_gives_a_row_for_one_photo_and_for_many():
    result = raycap_json("bench", "--count", 8, "--interface", "python")
    assert [row["images"] for row in result["rows"]] == [1, 8]
    for row in result["rows"]:
        assert row["ratio"] == pytest.approx(row["plain_seconds"] / row["seconds"])
    assert " cores, " in result["hardware"]
    assert "--bucket" in raycap("bench", "--interface", "s3", status=2).stderr
