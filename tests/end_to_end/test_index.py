"""The starter indexes and searches real photos."""

import json
import shutil
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient

from raycap.models.errors import RaycapError
from raycap.models.matcher import Matcher
from raycap.pipelines import cluster
from raycap.pipelines.catalogue import Model, load_model
from raycap.pipelines.data.manifest import Manifest
from raycap.pipelines.data.prepare import captioned_files, prepare
from raycap.pipelines.evaluation.retrieval import METHODS, evaluate_retrieval
from raycap.pipelines.index.search import Options, Searcher
from raycap.pipelines.index.store import Index
from raycap.pipelines.index.update import index_data_set, index_images
from raycap.serve.api import build_api
from support import tiny
from support.command import raycap

NAMES = ['it\'s "quoted" OR 1=1 --.jpg', *(f"{n}.jpg" for n in range(1, 12))]


@pytest.fixture(scope="module")
def photos(real_data, tmp_path_factory):
    """Each with its captions. They are Flickr8k's test photos, which the starter has not seen."""
    folder, source = tmp_path_factory.mktemp("photos"), real_data / "flickr"
    test = next(source.rglob("*testImages.txt")).read_text().split()[::80]
    captioned = {file.name: (file, own) for file, own in captioned_files(str(source)).items()}
    photos = {}
    for name, original in zip(NAMES, test, strict=False):
        file, photos[folder / name] = captioned[original]
        shutil.copy(file.address, folder / name)
    lines = (f"{p.name}#{n}\t{c}\n" for p in list(photos)[1:] for n, c in enumerate(photos[p]))
    (folder / "captions.txt").write_text("".join(lines))
    return photos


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


@pytest.fixture(scope="module")
def http(built):
    matcher = Matcher(load_model("starter").bundle)
    return TestClient(build_api(None, "served", matcher, Searcher(built[0])))


@pytest.mark.parametrize("rerank", [False, True])
def test_texts_find_their_photos_and_photos_their_texts(http, photos, rerank):
    right = []
    for photo, captions in list(photos.items())[1:]:
        images = http.get("/v1/search", params={"q": captions[0], "rerank": rerank}).json()
        options = {"find": "sentences", "top": 2, "rerank": rerank}
        sentences = http.post("/v1/search", params=options, content=photo.read_bytes()).json()
        assert (len(images["results"]), len(sentences["results"])) == (10, 2)
        right += (
            images["results"][0]["references"] == captions,
            sentences["results"][0]["caption"] in captions,
        )
    assert sum(right) >= 16  # of 22, where chance is 2


def test_a_photo_is_most_like_itself_and_matches_its_caption(http, photos):
    photo, captions = next(iter(photos.items()))
    best = http.post("/v1/search", content=photo.read_bytes()).json()["results"][0]
    assert (best["image"], best["score"]) == (str(photo), pytest.approx(1, abs=0.01))

    sentences = ["a spreadsheet " * 50, captions[0], "a plate of sushi"]
    form = {"files": {"image": photo.read_bytes()}, "data": {"sentences": sentences}}
    matches = http.post("/v1/match", **form).json()["results"]
    assert matches[0]["sentence"] == captions[0]
    assert [m["sentence"] for m in matches if m["truncated"]] == sentences[:1]
    assert http.post("/v1/match", content=photo.read_bytes()).status_code == 400


@pytest.mark.parametrize(
    "query", ["' OR 1=1; --", '"dog"', "собака", "犬", "🐕", "\0", "a " * 1000]
)
def test_any_text_gets_an_answer(http, query):
    answer = http.get("/v1/search", params={"q": query, "top": 1000, "rerank": True}).json()
    assert (len(answer["results"]), answer["truncated"]) == (12, len(query) == 2000)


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
    (folder / NAMES[0]).unlink()
    (folder / "captions.txt").unlink()
    assert update() == [24, 0, 0, 0]
    (folder / "1.jpg").write_bytes(tiny.picture("red"))
    (folder / "2.jpg").write_bytes(b"broken")
    assert update(prune=True) == [22, 1, 1, 1]
    hits = {hit["image"]: hit["references"] for hit in found("a plain red square").hits}
    assert next(iter(hits.items())) == (str(folder / "1.jpg"), [])
    assert hits[str(folder / "3.jpg")] == list(photos.values())[3]

    other = Model("other", replace(starter.bundle, head=load_model("starter").bundle.head))
    other.bundle.head.axes.neg_()
    with pytest.raises(RaycapError, match="--rebuild"):
        update(model=other)
    assert index_data_set(index, prepare(built[1]).examples, other)["model"] == "starter"
    assert update(model=other, rebuild=True) == [10, 10, 0, 1]
    answer = found("a plain red square")
    assert (answer.model, answer.hits[0]["image"]) == ("other", str(folder / "1.jpg"))
