"""The registry's rules, on a real MLflow. The models' features are stored beforehand."""

from dataclasses import replace

import pytest

from raycap.models.errors import RaycapError
from raycap.models.seen import Seen
from raycap.pipelines import registry
from raycap.pipelines.catalogue import Model, load_model
from raycap.pipelines.champion import challenge, promote, rollback
from raycap.pipelines.data.manifest import Manifest
from raycap.pipelines.evaluation.evaluate import evaluate
from raycap.pipelines.tracking import Run
from support.parrots import examples, parrot

pytestmark = pytest.mark.usefixtures("shared_home")


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYCAP_HOME", str(tmp_path_factory.mktemp("home")))
        yield


def register(name, bundle):
    key = str(len(registry.list_versions(name)))
    return registry.register(name, bundle, Run.find_or_create(name, "test", key), key, "test")


def test_the_title_goes_by_scores_on_the_same_images():
    dogs, cats = examples("dog", "dog", "x", "y"), examples("cat", "z", "y", "x", "w", "v")
    first = register("pets", parrot("dog", dogs + cats))
    challenge(first, dogs)
    equal = register("pets", parrot("dog", dogs + cats))
    challenge(equal, dogs)
    assert registry.champion("pets") == first

    # It scores less on the new data than the champion did on the old, but more than it does now.
    better = register("pets", parrot("cat", dogs + cats))
    challenge(better, cats)
    assert registry.champion("pets") == better

    assert rollback("pets") == first
    challenge(registry.resolve(str(better)), cats)  # as a finished job does when it is run again
    assert load_model(model_name="pets").name == str(first)
    with pytest.raises(RaycapError, match="no earlier champion"):
        rollback("pets")
    promote(equal)
    assert [row["alias"] for row in registry.overview("pets")] == ["", "champion", ""]


def test_images_that_the_champion_trained_on_do_not_count():
    dogs, cats = examples("dog", "dog", "dog"), examples("cat", "x")
    seen = Seen().plus(identity for example in dogs for identity in example.identities)
    promote(register("seen", replace(parrot("dog", dogs + cats), seen=seen)))
    challenger = register("seen", parrot("cat", dogs + cats))
    challenge(challenger, dogs + cats)
    assert registry.champion("seen") == challenger


def test_evaluation_leaves_out_trained_on_photos_under_any_name(monkeypatch, caplog):
    monkeypatch.setenv("PATH", "")  # METEOR is slow, and beside the point
    images = examples("dog", "dog", "cat", "x")
    images[1] = images[1]._replace(flickr_id="42")
    seen = Seen().plus([*images[0].identities, "flickr:42", "sentence:dog"])
    model = Model("parrot", replace(parrot("dog", images), seen=seen))
    (entry,) = evaluate([model], Manifest("data", images, []), "val").entries
    assert (entry.summary["images"], entry.summary["left_out"], entry.summary["cider"]) == (2, 2, 0)
    assert entry.summary["style"]["novel"] == 0
    assert "Left out 2 val images" in caplog.text


@pytest.mark.parametrize("model", ["models:/none@champion", "models:/a'b/1", "no-such-folder"])
def test_a_model_that_does_not_exist_is_a_clear_error(model):
    with pytest.raises(RaycapError):
        load_model(model)


def test_without_a_champion_the_default_is_the_starter_but_only_under_the_default_name():
    assert load_model().name == "starter"
    with pytest.raises(RaycapError, match="no models:/wildlife@champion"):
        load_model(model_name="wildlife")
