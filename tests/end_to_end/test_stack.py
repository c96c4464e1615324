"""Jobs on the local stack: S3, an MLflow server and two Ray nodes. The last test loses a node."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from raycap.jobs.scenes import write_scenes
from raycap.pipelines import champion, registry, settings, storage
from raycap.pipelines.ports import free_ports
from raycap.pipelines.tracking import Run, client
from support.command import raycap, raycap_json, running
from support.parrots import examples, parrot
from support.stack import kill, local_stack
from support.waiting import until

DATA = "s3://raycap/my scenes"
EPOCHS = 12
SOON = {"RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "4"}  # to give up on a lost node
# Each process has its own, so the nodes and the submitter see different files there.
UNSHARED = "/proc/self/cwd"


@pytest.fixture(scope="module")
def stack(tmp_path_factory, s3_server):  # which skips or fails where there is no SeaweedFS
    with (
        local_stack(tmp_path_factory.mktemp("stack"), **SOON) as stack,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in stack.variables.items():
            patch.setenv(name, value)
        yield stack


@pytest.fixture
def scenes(stack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_scenes(Path("scenes"), train=16, held_out=4)


def test_a_shared_path_works_and_no_secret_goes_along(stack, scenes):
    secret = stack.variables["MLFLOW_TRACKING_URI"].replace("//", "//me:hunter2@")
    done = raycap("submit", "--", "prepare", "scenes", "--json", MLFLOW_TRACKING_URI=secret)
    assert json.loads(done.stdout)["images"] == 24
    assert "Using the cluster's own MLFLOW_TRACKING_URI" in done.stderr

    token = stack.variables["RAY_AUTH_TOKEN"]
    url, headers = stack.variables["RAY_API_SERVER_ADDRESS"], {"Authorization": f"Bearer {token}"}
    listed = httpx.get(f"{url}/api/jobs/", headers=headers, trust_env=False).text
    assert "RAYCAP_STORAGE" in listed
    assert not any(
        s in listed for s in ("hunter2", token, stack.variables["AWS_SECRET_ACCESS_KEY"])
    )
    assert "RAY_AUTH_TOKEN" in raycap("status", status=2, RAY_AUTH_TOKEN="wrong").stderr


@pytest.mark.skipif(not Path(UNSHARED).exists(), reason="Linux only")
def test_a_path_that_the_nodes_do_not_share_is_refused_up_front(scenes):
    before = raycap_json("status")
    refusal = raycap("submit", "--detach", "--", "run", f"{UNSHARED}/scenes", status=2).stderr
    assert refusal.startswith(f"raycap: Not every node of the cluster can reach {UNSHARED}/scenes.")
    assert raycap_json("status") == before


def test_doctor_finds_every_part(stack):
    states = {finding["part"]: finding for finding in raycap_json("doctor", HF_HUB_OFFLINE="1")}
    assert [states[part]["state"] for part in ("Ray", "Storage", "MLflow")] == ["ok"] * 3
    assert "on 2 node(s)" in states["Ray"]["detail"]


def test_a_node_without_the_hub_gets_weights_through_storage(stack):
    code = """
from raycap.models.encoders import ENCODERS
from raycap.pipelines import cluster, reach
weights = ENCODERS["clip-resnet50"].weights
def load():
    import raycap.pipelines  # as every task of raycap's does
    return weights.checked()
with cluster.connect():
    weights.fetch()
    reach.on_every_node(load)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)
    assert len(list((stack.folder / "worker" / "cache").glob("*.safetensors"))) == 1


def test_of_two_jobs_that_finish_together_the_better_is_champion(stack, monkeypatch):
    images = examples("dog", "dog", "cat", "x")
    worst, worse, best = (
        registry.register(
            "race", parrot(word, images), Run.find_or_create("race", word, word), word, word
        )
        for word in ("grass", "cat", "dog")
    )
    champion.promote(worst)
    compared, beats = threading.Event(), champion._beats

    def slowly(version, *others):
        """Left alone, the best would take the title and the other would then overwrite it."""
        won = beats(version, *others)
        if version == worse:
            compared.set()
            threading.Event().wait(3)
        return won

    monkeypatch.setattr(champion, "_beats", slowly)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(champion.challenge, worse, images)
        assert compared.wait(120)
        champion.challenge(best, images)
        first.result()
    assert registry.champion("race") == best
    assert champion.rollback("race") == worse


def epochs_done():
    files = [f for f in storage.list_files(settings.stored("runs")) if f.name == "history.json"]
    return len(json.loads(storage.read_latest(files[0].address))) if files else 0


def test_a_run_outlives_a_worker_its_driver_and_a_node_and_is_then_served(stack, scenes):
    for file in Path("scenes").rglob("*.*"):
        storage.write(f"{DATA}/{file.relative_to('scenes')}", file.read_bytes())
    Path("small.toml").write_text("patience = 99\n[decoder]\nhidden = 32\nembedding = 32\n")
    run = "run", DATA, "--recipe", "small.toml", "--epochs", EPOCHS, "--workers", 2, "--json"
    (port,), scene, addresses = free_ports(1), next(iter(scenes)), set()
    run += "--serve", "--port", port

    def workers_after_more_epochs(count):
        goal = epochs_done() + count
        until(lambda: epochs_done() >= goal, 600)
        addresses.update(stack.addresses())
        workers = stack.running("ray::RayTrainWorker")
        assert len({worker.ppid() for worker in workers}) == 2  # one on each node
        return workers

    job = raycap("submit", "--detach", "--", *run).stdout.strip()
    first = workers_after_more_epochs(2)
    first[0].kill()
    until(lambda: set(stack.running("ray::RayTrainWorker")) - set(first), 300)
    workers_after_more_epochs(1)
    assert raycap_json("status", job)["status"] == "running"
    kill(stack.running("-m raycap.jobs run"))
    assert "epoch 1/" in raycap("logs", job, "--follow", status=128 + 9).stderr

    with (
        running("submit", "--", *run) as again,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as http,
    ):
        workers_after_more_epochs(1)
        stack.kill_second_node()
        until(lambda: again.said("Serving"), 900)
        assert again.said("waiting for room for 1 worker")
        assert again.said('{"champion": "models:/raycap/1"')
        assert not again.said("Ran clip-resnet50")

        served = http.post("/v1/caption", content=scene.read_bytes()).json()
        assert served["model_version"] == "models:/raycap/1"
        hits = http.post("/v1/search?top=99", content=scene.read_bytes()).json()["results"]
        assert (len(hits), hits[0]["image"]) == (24, f"{DATA}/images/{scene.name}")
        assert len(http.get("/v1/search?q=a+circle&top=3").json()["results"]) == 3
        assert addresses | stack.addresses() == {"127.0.0.1"}
        raycap("stop", raycap_json("status")[-1]["job"])
        assert again.process.wait(120) == 130

    (version,) = registry.list_versions("raycap")
    assert registry.champion("raycap") == version
    (only,) = client().search_runs([client().get_run(version.run.id).info.experiment_id])
    assert only.info.status == "FINISHED"
    curve = client().get_metric_history(version.run.id, "epoch_seconds")
    assert [point.step for point in curve] == list(range(1, EPOCHS + 1))
    # The first epoch was logged before any fault, and the model still has that very one.
    assert version.bundle().curves[0]["epoch_seconds"] == curve[0].value
    assert "train_reward" in version.bundle().curves[-1]

    assert any(file.name == "bundle.json" for file in storage.list_files("s3://raycap/mlflow"))
    for name in "features", "indexes", "manifests", "runs":
        assert storage.list_files(settings.stored(name))
        assert not any(stack.folder.glob(f"*/{name}"))  # in the nodes' homes
    assert raycap_json("caption", hits[0]["image"])["caption"] == served["caption"]
