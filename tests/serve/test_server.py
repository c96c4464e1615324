"""`raycap serve` itself, on a private Ray. In this order, the tests share their waits."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from huggingface_hub import InferenceClient
from prometheus_client.parser import text_string_to_metric_families

from raycap.jobs.bench.load import send_photos
from raycap.pipelines import champion
from support.tiny import picture
from support.waiting import until

PATIENCE = 300


def actors(server, deployment="CaptionService"):
    found = []
    for process in server.command.family():
        with suppress(psutil.NoSuchProcess):
            if f"ServeReplica:raycap:{deployment}" in " ".join(process.cmdline()):
                found.append(process)
    return found


def metric(server, name):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return [sample for family in families for sample in family.samples if sample.name == name]


def replicas(server):
    return {s.labels["model_version"]: s.value for s in metric(server, "raycap_replicas")}


@contextmanager
def load(server, photos, clients, fewest=0):
    """For as long as the block runs. The list gets the answers at its end."""
    files, done, answers = [photo.read_bytes() for photo in photos], threading.Event(), []

    def enough(so_far):
        return done.is_set() and len(so_far) >= fewest

    with ThreadPoolExecutor() as pool:
        sent = pool.submit(send_photos, server.url, files, clients, enough, server.headers)
        try:
            yield answers
        finally:
            done.set()
        answers += sent.result()


def test_no_request_fails_while_it_scales_up_promotes_and_rolls_back(server, photos):
    first, second = map(str, server.versions[:2])
    until(lambda: replicas(server) == {first: 1}, PATIENCE)  # a gallery can have scaled it up
    with load(server, photos, clients=16, fewest=1000) as answers:
        until(lambda: replicas(server) == {first: 2}, PATIENCE)
        champion.promote(server.versions[1])
        until(lambda: replicas(server) == {second: 2}, PATIENCE)
        answer = server.http.post("/v1/caption", content=picture()).json()
        assert answer["model_version"] == second
        assert len(answer["caption"].split()) <= 3
        champion.rollback(server.versions[0].name)
        until(lambda: replicas(server) == {first: 2}, PATIENCE)
    assert {(a.status, a.version) for a in answers} == {(200, first), (200, second)}
    assert answers[0].version == answers[-1].version == first
    assert server.command.said(f"Now serving {second}")

    def total(name):
        return sum(sample.value for sample in metric(server, name))

    until(lambda: total("raycap_batch_size_sum") > len(answers), PATIENCE)  # of both replicas
    assert total("raycap_batch_size_count") < len(answers) / 2


def test_a_broken_champion_is_not_served_and_the_command_says_so(server):
    good, _, broken = server.versions
    champion.promote(broken)
    until(lambda: server.command.said(f"Can't load {broken}"), PATIENCE)
    assert server.http.post("/v1/caption", content=picture()).json()["model_version"] == str(good)
    champion.rollback(good.name)


def test_hugging_faces_client_gets_a_caption(server, photos):
    photo = next(iter(photos))
    client = InferenceClient(f"{server.url}/v1/image-to-text", token=server.key)
    expected = server.http.post("/v1/caption", content=photo.read_bytes()).json()["caption"]
    assert client.image_to_text(photo).generated_text == expected


def test_a_body_past_the_limit_is_refused_through_the_proxy(server):
    answer = server.http.post("/v1/caption", content=iter([bytes(2**20)] * 80))
    assert (answer.status_code, "64 MiB" in answer.json()["detail"]) == (413, True)


def test_schemathesis_finds_no_fault(server, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command += ["--checks", checks, "--max-examples=20", "--seed=0", "--request-timeout=120"]
    command += ["--suppress-health-check=all", f"--header=Authorization: Bearer {server.key}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout


def test_it_scales_down_when_idle_and_never_left_loopback(server):
    until(lambda: len(actors(server)) == 1, PATIENCE)
    assert server.command.addresses() == {"127.0.0.1"}


def test_it_recovers_when_its_only_replica_and_its_keeper_are_killed(server, photos):
    victims = actors(server) + actors(server, "Keeper")
    assert len(victims) >= 2
    with load(server, photos, clients=2) as answers:
        for victim in victims:
            victim.kill()
        psutil.wait_procs(victims, PATIENCE)
        until(lambda: server.http.post("/v1/caption", content=picture()).is_success, PATIENCE)
    # Each client was answered, in JSON: those in the dying replica with a 503.
    assert {answer.status for answer in answers} <= {200, 408, 503}
    assert server.http.get("/healthz").json()["model_version"] == str(server.versions[0])
