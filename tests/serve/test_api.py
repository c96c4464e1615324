import pytest
from fastapi.testclient import TestClient

from raycap.models.captioner import Caption
from raycap.models.images import MAX_BYTES
from raycap.models.matcher import Matcher
from raycap.pipelines.index.search import Searcher
from raycap.pipelines.index.store import Index
from raycap.serve.api import build_api
from support.tiny import bundle, picture


@pytest.fixture
def http(tmp_path):
    async def describe(pixels):
        return Caption(str(pixels[0, 0].tolist()), -1.0)

    return TestClient(
        build_api(describe, "models:/raycap/3", Matcher(bundle()), Searcher(Index(str(tmp_path))))
    )


@pytest.mark.parametrize("body", [{"content": picture()}, {"files": {"any": picture()}}])
def test_an_image_comes_as_the_body_or_in_a_form(http, body):
    expected = {"caption": "[255, 0, 0]", "score": -1.0, "model_version": "models:/raycap/3"}
    assert http.post("/v1/caption", **body).json() == expected


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (lambda: {"content": b""}, 400, "empty"),
        (lambda: {"content": b"text"}, 400, "not an image"),
        (lambda: {"files": {"note": (None, "text")}}, 400, "no file"),
        (lambda: {"content": bytes(MAX_BYTES + 1)}, 413, "64 MiB"),
        (lambda: {"content": iter([bytes(2**20)] * 66)}, 413, "64 MiB"),
    ],
)
def test_a_bad_request_gets_its_cause(http, body, status, cause):
    answer = http.post("/v1/caption", **body())
    assert answer.status_code == status
    assert cause in answer.json()["detail"]


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ({}, 400, "q: "),
        ({"q": " "}, 400, "empty"),
        ({"q": "a" * 2001}, 400, "2,000 characters"),
        ({"q": "dog", "top": 1001}, 400, "1,000"),
        ({"q": "dog", "find": "cats"}, 400, "find: "),
        ({"q": "dog", "find": "sentences", "rerank": True}, 400, "Reranking"),
        ({"q": "dog"}, 404, "no index"),
    ],
)
def test_a_search_that_cannot_be_answered_gets_its_cause(http, query, status, cause):
    answer = http.get("/v1/search", params=query)
    assert answer.status_code == status
    assert cause in answer.json()["detail"]
