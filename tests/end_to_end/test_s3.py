"""The whole pipeline on a private Ray, with its data and its storage on a real S3 server."""

import httpx

from raycap.jobs.scenes import write_scenes
from raycap.pipelines import registry
from support import s3
from support.command import raycap_json, running
from support.waiting import until

SMALL = ["decoder.hidden=32", "decoder.embedding=32", "patience=99"]
EPOCHS = 2


def test_a_run_serves_on_loopback_and_ends_cleanly(home, tmp_path, s3_server):
    scene = next(iter(write_scenes(tmp_path / "data", train=16, held_out=4)))
    store = s3.client(s3_server)
    for file in (tmp_path / "data").rglob("*.*"):
        store.upload_file(file, "photos", f"my scenes/{file.relative_to(tmp_path / 'data')}")
    variables = s3_server | {"RAYCAP_STORAGE": "s3://photos/raycap"}
    (port,) = s3.free_ports(1)
    command = ["run", "s3://photos/my scenes", "--epochs", EPOCHS, "--workers", 2, "--serve"]
    command += ["--port", port, *(f"--set={setting}" for setting in SMALL)]
    addresses = set()

    with running(*command, **variables) as run:
        until(lambda: addresses.update(run.addresses()) or run.said("Serving"), 600)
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
    assert "train_reward" in version.bundle().curves[-1]

    folders = store.list_objects_v2(Bucket="photos", Prefix="raycap/", Delimiter="/")
    names = {folder["Prefix"].split("/")[1] for folder in folders["CommonPrefixes"]}
    assert names == {"features", "indexes", "locks", "manifests", "mlflow", "runs"}
    assert not any((home / name).exists() for name in names - {"locks"})
    row = raycap_json("caption", f"s3://photos/my scenes/images/{scene.name}", **variables)
    assert row["caption"] == served["caption"]
