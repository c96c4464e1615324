import pytest

from raycap.models.errors import RaycapError
from raycap.pipelines.recipes import PAPERS, load_recipe


def test_the_papers_recipes_have_their_published_settings():
    mgru, aicrl = PAPERS["mgru"], PAPERS["aicrl"]
    assert (mgru.encoder, mgru.decoder.image, mgru.decoder.hidden) == ("vgg16", "once", 512)
    assert (mgru.min_word_count, mgru.alphanumeric, mgru.decoding.beam) == (5, True, 1)
    assert (aicrl.encoder, aicrl.decoder.layers, aicrl.batch_size) == ("resnet50", "lstm-lstm", 32)
    assert (aicrl.decoder.image_dropout, aicrl.decoder.dropout, aicrl.decoding.beam) == (
        0.5,
        0.3,
        3,
    )
    assert all(recipe.l2 > 0 and not recipe.self_critical for recipe in PAPERS.values())


def test_a_file_and_then_assignments_override_a_recipe(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "mgru"\nepochs = 2\n[decoder]\nhidden = 64\n')
    recipe = load_recipe(str(tmp_path / "mine.toml"), ["epochs=3"])
    assert (recipe.name, recipe.encoder) == ("mine", "vgg16")
    assert (recipe.decoder.hidden, recipe.epochs) == (64, 3)


@pytest.mark.parametrize(
    ("name", "assignment", "message"),
    [
        ("aicrl", "epoch=3", "Did you mean epochs"),
        ("aicrl", "decoder.hiden=3", "Did you mean decoder.hidden"),
        ("aicrl", "epochs=0", "epochs can't be '0'"),
        ("aicrl", "epochs", "key=value"),
        ("mgur", "epochs=1", "Did you mean mgru"),
        ("default", "encoder=vgg16", "needs the clip-resnet50 encoder"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(name, assignment, message):
    with pytest.raises(RaycapError, match=message):
        load_recipe(name, [assignment])


@pytest.mark.parametrize(("epochs", "shares"), [(1, [1, 0]), (2, [1, 1]), (5, [3, 2])])
def test_the_epochs_are_shared_between_the_stages(epochs, shares):
    recipe = load_recipe(None, [f"epochs={epochs}", "self_critical=0.5"])
    assert [stage.epochs for stage in recipe.stages()] == shares
