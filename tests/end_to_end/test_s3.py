"""The whole pipeline with its data and its storage on a real S3 server."""

import httpx

from raycap.jobs.scenes import write_scenes
from raycap.pipelines import registry
from raycap.pipelines.tracking import client
from support import s3
from support.command import raycap_json, running
from support.waiting import until

SMALL = ["decoder.hidden=32", "decoder.embedding=32", "patience=99"]
EPOCHS = 8


def test_a_killed_run_resumes_serves_on_loopback_and_ends_cleanly(home, tmp_path, s3_server):
    scene = next(iter(write_scenes(tmp_path / "data", train=32, held_out=8)))
    store = s3.client(s3_server)
    for file in (tmp_path / "data").rglob("*.*"):
        store.upload_file(file, "photos", f"my scenes/{file.relative_to(tmp_path / 'data')}")
    variables = s3_server | {"RAYCAP_STORAGE": "s3://photos/raycap"}
    (port,) = s3.free_ports(1)
    command = ["run", "s3://photos/my scenes", "--epochs", EPOCHS, "--workers", 2, "--serve"]
    command += ["--port", port, *(f"--set={setting}" for setting in SMALL)]
    addresses = set()

    def watch(run, text):
        until(lambda: addresses.update(run.addresses()) or run.said(text), 400)

    with running(*command, **variables) as killed:
        watch(killed, "epoch 3/")
        assert not killed.said("Registered")

    with running(*command, **variables) as run:
        watch(run, "Serving")
        assert not run.said("Ran clip-resnet50")
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http:
            assert http.get("/healthz").json()["model_version"] == "models:/raycap/1"
            assert http.post("/v1/caption", content=b"text").status_code == 400
            served = http.post("/v1/caption", content=scene.read_bytes()).json()
            hits = http.post("/v1/search?top=99", content=scene.read_bytes()).json()["results"]
            assert len(hits) == len(list((tmp_path / "data" / "images").iterdir()))
            assert hits[0]["image"] == f"s3://photos/my scenes/images/{scene.name}"
        assert any("ServeReplica" in process.name() for process in run.family())
        run.press_ctrl_c()
        run.process.wait(60)
        assert run.family() == []
    assert addresses == {"127.0.0.1"}

    (version,) = registry.list_versions("raycap")
    experiment = client().get_run(version.run.id).info.experiment_id
    assert len(client().search_runs([experiment])) == 1
    curve = client().get_metric_history(version.run.id, "epoch_seconds")
    assert [point.step for point in curve] == list(range(1, EPOCHS + 1))
    # The first epoch was logged before the kill, and the model still has that very one.
    assert version.bundle().curves[0]["epoch_seconds"] == curve[0].value
    assert "train_reward" in version.bundle().curves[-1]

    folders = store.list_objects_v2(Bucket="photos", Prefix="raycap/", Delimiter="/")
    names = {folder["Prefix"].split("/")[1] for folder in folders["CommonPrefixes"]}
    assert names == {"features", "indexes", "manifests", "mlflow", "runs"}
    assert not any((home / name).exists() for name in names)
    row = raycap_json("caption", f"s3://photos/my scenes/images/{scene.name}", **variables)
    assert row["caption"] == served["caption"]
