import io

import pytest
from PIL import Image

from raycap.models.backbone import Backbone
from support.tiny import picture


@pytest.fixture(scope="module")
def http(replica, index):
    with replica(index) as client:
        yield client


def test_a_photo_is_most_like_itself_to_the_cnn_that_captions(http, photos, monkeypatch):
    monkeypatch.delattr(Backbone, "load")
    photo = next(iter(photos))
    best, *others = http.post("/v1/search", content=photo.read_bytes()).json()["results"]
    assert (best["image"], best["score"]) == (str(photo), pytest.approx(1, abs=0.01))
    similar = http.get("/v1/similar", params={"image": str(photo), "top": 9}).json()["results"]
    assert [hit["score"] for hit in similar] == pytest.approx(
        [hit["score"] for hit in others], abs=0.01
    )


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


def test_a_photo_matches_its_caption(http, photos):
    photo, captions = next(iter(photos.items()))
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


def test_only_an_indexed_image_has_a_thumbnail(http, photos, tmp_path):
    def thumbnail(image):
        return http.get("/v1/thumbnail", params={"image": str(image)})

    photo, other = next(iter(photos)), tmp_path / "other.png"
    assert Image.open(io.BytesIO(thumbnail(photo).content)).format == "JPEG"
    other.write_bytes(picture())
    for image in (other, f"{photo.parent}/../{other.parent.name}/other.png", "' OR 1=1", ""):
        assert thumbnail(image).status_code == 404
        assert http.get("/v1/similar", params={"image": str(image)}).status_code == 404

    kept = photo.rename(tmp_path / "kept")
    try:
        assert thumbnail(photo).status_code == 404
        photo.symlink_to(other)
        assert thumbnail(photo).status_code == 404
    finally:
        kept.replace(photo)
