"""The starter indexes and searches real photos."""

import json
import shutil
from dataclasses import replace
from unittest.mock import patch

import pytest

from raycap.models.captioner import Captioner
from raycap.models.errors import RaycapError
from raycap.pipelines import cluster
from raycap.pipelines.catalogue import Model, load_model
from raycap.pipelines.data.manifest import Manifest
from raycap.pipelines.data.prepare import prepare
from raycap.pipelines.evaluation.retrieval import METHODS, evaluate_retrieval
from raycap.pipelines.index.search import Options, Searcher
from raycap.pipelines.index.store import Index
from raycap.pipelines.index.update import index_data_set, index_images
from raycap.pipelines.lease import BusyError, lease
from support import tiny
from support.command import raycap


@pytest.fixture(scope="module")
def built(photos, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYCAP_HOME", str(tmp_path_factory.mktemp("home")))
        with cluster.connect():
            folder, index = next(iter(photos)).parent, Index.named("raycap")
            summary = index_images(index, [str(folder)])
            assert (summary["model"], summary["images"], summary["sentences"]) == (
                "starter",
                12,
                56,
            )
            yield index, folder


def test_the_command_prints_a_line_per_hit(built, photos):
    photo, captions = list(photos.items())[1]
    done = raycap("search", captions[0] + " ." * 80, "--top", 2, "--json")
    first, second = map(json.loads, done.stdout.splitlines())
    assert first["image"] == str(photo)
    assert first["score"] > second["score"]
    assert "77 tokens" in done.stderr


@pytest.mark.parametrize("method", METHODS)
def test_every_method_ranks_far_better_than_chance(built, method):
    examples = [e._replace(split="test") for e in prepare(built[1]).examples]
    manifest = Manifest("photos", [e._replace(split="train") for e in examples[8:]], [])
    scores = evaluate_retrieval(load_model("starter").bundle, examples[:8], manifest, method)
    assert min(scores["i2t_r1"], scores["t2i_r1"]) > 35  # chance is 12.5


def test_an_update_does_only_what_changed_and_never_mixes_models(built, photos, tmp_path):
    folder = shutil.copytree(built[1], tmp_path / "photos")
    index = Index.named(str(shutil.copytree(built[0].address, tmp_path / "index")))
    searcher, starter = Searcher(index), load_model("starter")

    def update(**options):
        summary = index_images(index, [str(folder)], **options)
        return [summary[key] for key in ("images", "added", "removed", "failed")]

    def found(text):
        return searcher.by_text(text, Options(top=99))

    assert len(found("a dog").hits) == 12
    assert update() == [24, 12, 0, 0]
    (folder / next(iter(photos)).name).unlink()
    (folder / "captions.txt").unlink()
    assert update() == [24, 0, 0, 0]
    (folder / "1.jpg").write_bytes(tiny.picture("red"))
    (folder / "2.jpg").write_bytes(b"broken")
    assert update(prune=True) == [22, 1, 1, 1]
    hits = {hit["image"]: hit["references"] for hit in found("a plain red square").hits}
    assert next(iter(hits.items())) == (str(folder / "1.jpg"), [])
    assert hits[str(folder / "3.jpg")] == list(photos.values())[3]

    other = Model("other", replace(starter.bundle, head=load_model("starter").bundle.head))
    other.bundle.head.hub_weight.fill_(0.1)
    with pytest.raises(RaycapError, match="--rebuild"):
        update(model=other)
    assert index_data_set(index, prepare(built[1]).examples, other)["model"] == "starter"
    assert update(model=other, rebuild=True) == [10, 10, 0, 1]
    answer = found("a plain red square")
    assert (answer.model, answer.hits[0]["image"]) == ("other", str(folder / "1.jpg"))


def test_an_interrupted_update_goes_on_and_a_second_at_once_is_refused(built, tmp_path):
    index, inputs = Index(str(tmp_path / "index")), [f"{built[1]}/1*.jpg"]
    with patch.object(Index, "publish", side_effect=KeyError), pytest.raises(KeyError):
        index_images(index, inputs)
    assert index.edition() is None
    with lease(index.address), pytest.raises(BusyError):
        index_images(index, inputs)
    with patch.object(Captioner, "features", side_effect=AssertionError):
        assert index_images(index, inputs)["images"] == 3
    assert not (tmp_path / "index/pending").exists()
