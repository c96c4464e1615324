import pytest

from raycap.pipelines.training.polish import polished
from support.parrots import examples, parrot


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize(("reference", "run"), [("dog dog dog", 3), ("a zebra", 2)])
def test_repeated_pairs_are_banned_unless_the_data_needs_them(reference, run):
    images = examples(reference, "x")
    bundle = parrot("dog", images).decoded_with(min_words=3, max_words=3, no_repeat=3)
    assert polished(bundle, images).decoding.no_repeat == run
