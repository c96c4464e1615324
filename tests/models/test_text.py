import open_clip
import pytest
import torch
from safetensors.torch import load_file

from raycap.models import text
from raycap.models.hardware import Hardware


@pytest.fixture(scope="module")
def tower():
    return text.text_tower(Hardware.detect())


def test_it_agrees_with_the_whole_clip_model(tower):
    sentences = ["A dog " * 60, "two cats", "Une fille à vélo, près d'un pont."]
    clip = open_clip.create_model("RN50-quickgelu").eval()
    clip.load_state_dict(load_file(text.WEIGHTS.checked()))
    with torch.no_grad():
        expected = clip.encode_text(open_clip.tokenize(sentences), normalize=True)
    assert (tower(sentences) * expected).sum(1).min() > 0.999


def test_it_says_exactly_when_words_go_unread(tower):
    for count, cut in ((74, False), (75, True)):
        dog, cat = ("a " * count + word for word in ("dog", "cat"))
        assert tower.cuts(dog) == torch.equal(tower([dog]), tower([cat])) == cut


def test_a_marker_in_the_text_is_only_text(tower):
    assert not torch.equal(tower(["a <end_of_text> dog"]), tower(["a <end_of_text> cat"]))
