import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.responses import Response

from raycap.models import matcher
from raycap.models.captioner import Captioner
from raycap.models.errors import RaycapError
from raycap.models.images import MAX_BYTES
from raycap.serve import workers
from raycap.serve.access import KEY, Access
from raycap.serve.bodies import BodyLimits
from raycap.serve.served import Served
from support.tiny import picture
from support.waiting import until


@pytest.fixture(scope="module")
def http(replica):
    with replica() as client:
        yield client


def caption(http, image=None, **options):
    return http.post("/v1/caption", params=options, content=image or picture())


@pytest.mark.parametrize("body", [{"content": picture()}, {"files": {"any": picture()}}])
def test_an_image_comes_as_the_body_or_in_a_form(http, body):
    (expected,) = Captioner.load().caption([picture()])
    answer = http.post("/v1/caption", **body)
    assert answer.json() == {
        "caption": expected.text,
        "score": pytest.approx(expected.score, abs=0.02),
        "model_version": "starter",
    }
    assert answer.headers["x-model-version"] == http.get("/v1/model").json()["model_version"]
    assert http.post("/v1/image-to-text", **body).json() == [{"generated_text": expected.text}]


def test_the_n_best_come_in_order_and_each_word_has_its_attention(http):
    answer = caption(http, top=4, attention=True).json()
    scores = [choice["score"] for choice in (answer, *answer["alternatives"])]
    assert (len(scores), scores) == (4, sorted(scores, reverse=True))
    assert [look["word"] for look in answer["attention"]] == answer["caption"].lower().split()
    weights = np.array([look["weights"] for look in answer["attention"]])
    assert weights.shape[1:] == (7, 7)
    assert weights.sum((1, 2)) == pytest.approx(1, abs=0.02)


def test_requests_that_come_together_keep_their_own_options_and_faults(http):
    def ask(n):
        words = 3 + n % 4
        image = b"text" if n % 5 == 0 else picture()
        return words, caption(http, image, min_words=words, max_words=words, attention=n % 2)

    with ThreadPoolExecutor(20) as pool:
        for n, (words, answer) in enumerate(pool.map(ask, range(20))):
            assert answer.status_code == (200 if n % 5 else 400)
            if answer.is_success:
                assert len(answer.json()["caption"].split()) == words
                assert len(answer.json().get("attention", [])) == n % 2 * words


def test_overload_is_refused_at_once_while_health_is_still_told(http, monkeypatch):
    describe, begun, go = Served.describe, threading.Event(), threading.Event()

    def slowly(*arguments):
        begun.set()
        go.wait(60)
        return describe(*arguments)

    monkeypatch.setattr(Served, "describe", slowly)
    monkeypatch.setattr(workers, "MOST_REQUESTS", 1)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(caption, http)
        until(begun.is_set, 60)
        refused, health = caption(http), http.get("/healthz")
        go.set()
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert [a.status_code for a in (health, first.result(), caption(http))] == [200] * 3


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (lambda: {"content": b""}, 400, "empty"),
        (lambda: {"content": b"text"}, 400, "not an image"),
        (lambda: {"json": {"inputs": "http://127.0.0.1:9/photo.jpg"}}, 400, "not an image"),
        (lambda: {"files": {"note": (None, "text")}}, 400, "no file"),
        (lambda: {"files": {"image": picture()}, "data": {"beam": 5}}, 400, "in the URL"),
        (lambda: {"content": picture(), "params": {"bean": 5}}, 400, "bean: "),
        (lambda: {"content": picture(), "params": {"beam": 33}}, 400, "32"),
        (lambda: {"content": picture(), "params": {"temperature": "nan"}}, 400, "temperature"),
        (lambda: {"content": picture(), "params": {"min_words": 99}}, 400, "min_words"),
        (lambda: {"content": bytes(MAX_BYTES + 1)}, 413, "64 MiB"),
        (lambda: {"content": iter([bytes(2**20)] * 66)}, 413, "64 MiB"),
    ],
)
def test_a_bad_request_gets_its_cause(http, body, status, cause):
    answer = http.post("/v1/caption", **body())
    assert answer.status_code == status
    assert cause in answer.json()["detail"]


@pytest.mark.parametrize(("together", "status", "read"), [(2**30, 413, 65), (2**23, 503, 9)])
def test_an_endless_body_is_cut_off_at_the_limit(together, status, read):
    chunks, sent = [], []

    async def receive():
        chunks.append(None)
        return {"type": "http.request", "body": bytes(2**20), "more_body": True}

    async def send(message):
        sent.append(message)

    async def app(scope, receive, send):
        while (await receive())["type"] != "http.disconnect":
            pass
        await Response(status_code=400)(scope, receive, send)

    limits = BodyLimits(app, together)
    asyncio.run(limits({"type": "http", "headers": []}, receive, send))
    assert (sent[0]["status"], len(sent), len(chunks), limits.held) == (status, 2, read, 0)


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ({}, 400, "q: "),
        ({"q": " "}, 400, "empty"),
        ({"q": "a" * 2001}, 400, "2000 characters"),
        ({"q": "dog", "top": 1001}, 400, "1000"),
        ({"q": "dog", "find": "cats"}, 400, "find: "),
        ({"q": "dog", "find": "sentences", "rerank": True}, 400, "Reranking"),
        ({"q": "dog"}, 404, "no index"),
    ],
)
def test_a_search_that_cannot_be_answered_gets_its_cause(http, query, status, cause):
    answer = http.get("/v1/search", params=query)
    assert answer.status_code == status
    assert cause in answer.json()["detail"]


@pytest.mark.parametrize(("kind", "status"), [(RaycapError, 503), (OSError, 503), (KeyError, 500)])
def test_the_servers_own_fault_is_json_without_its_insides(http, monkeypatch, kind, status):
    def fail(hardware):
        raise kind("/secret/path")

    monkeypatch.setattr(matcher, "text_tower", fail)
    answer = http.post("/v1/match", files={"image": picture()}, data={"sentences": "a dog"})
    assert answer.status_code == status
    assert "log" in answer.json()["detail"]
    assert "secret" not in answer.text


def test_with_a_key_all_but_the_pages_and_health_need_it(replica, monkeypatch):
    monkeypatch.setenv(KEY, "sésame\n")
    with replica(access=Access.from_environment()) as http:
        for path, operations in http.get("/openapi.json").json()["paths"].items():
            for method, operation in operations.items():
                statuses = [
                    http.request(method, path, headers=headers).status_code
                    for headers in ({}, {"Authorization": "Bearer sesame"})
                ]
                assert statuses == [200 if path == "/healthz" else 401] * 2
                assert ("security" in operation) == (path != "/healthz")
        assert all(http.get(path).is_success for path in ("/", "/docs", "/page/page.js"))
        headers = {"Authorization": "bearer sésame".encode(), "Host": "photos.example"}
        assert http.get("/v1/model", headers=headers).is_success


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:80", 200), ("[::1]:80", 200), ("127.0.0.1", 200), ("localhost.example:80", 403)],
)
def test_without_a_key_only_this_machines_names_are_answered(http, host, status):
    assert http.get("/v1/model", headers={"Host": host}).status_code == status


def test_the_metrics_count_requests_errors_times_batches_and_versions(http):
    def totals():
        families = text_string_to_metric_families(http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        assert not any("made-up" in str(sample.labels) for sample in samples)
        return np.array(
            [
                sum(s.value for s in samples if s.name == name and value in s.labels.values())
                for name, value in [
                    ("raycap_requests_total", "/v1/caption"),
                    ("raycap_errors_total", "400"),
                    ("raycap_errors_total", "404"),
                    ("raycap_request_seconds_count", "/v1/caption"),
                    ("raycap_batch_size_bucket", "1.0"),
                    ("raycap_replicas", "starter"),
                ]
            ]
        )

    before = totals()
    caption(http), caption(http, b"text"), http.get("/made-up")
    assert (totals() - before).tolist() == [2, 1, 1, 2, 1, 0]
    assert before[-1] == 1
