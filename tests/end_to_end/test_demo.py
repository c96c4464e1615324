"""The demo's model, and what a user does with it next.

The commands run in a project that has packages with the names of ours. They are those of the
Python environment that RAYCAP_TEST_INSTALL names, which CI makes from the wheel alone.
"""

import json
import os
import random
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from raycap.jobs.scenes import write_scenes
from raycap.models.captioner import Captioner
from raycap.pipelines import registry
from raycap.pipelines.catalogue import load_model
from raycap.pipelines.evaluation.metrics import cider
from raycap.pipelines.ports import free_ports
from raycap.pipelines.tracking import client
from support import command
from support.command import raycap, raycap_json, running
from support.waiting import until

MODEL = "models:/raycap-demo@champion"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    for name in ("models", "pipelines", "serve", "jobs"):
        (project / name).mkdir()
        (project / name / "__init__.py").write_text("raise ImportError('the project has its own')")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYCAP_HOME", str(tmp_path_factory.mktemp("home")))
        patch.chdir(project)
        if install := os.environ.get("RAYCAP_TEST_INSTALL"):
            patch.setattr(command, "RAYCAP", f"{install}/bin/raycap")
        yield raycap("demo").stdout


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), train=0, held_out=32)


def test_it_asks_its_server_and_leaves_the_users_champion_alone(demo):
    assert demo.count("answer: A ") == 6
    assert demo.count("found: ") == 1
    assert [row["model"] for row in registry.overview()] == ["models:/raycap-demo/1"]


def test_it_learns_to_describe_unseen_scenes_from_their_images(demo, unseen):
    captioner = Captioner.load(load_model(MODEL).bundle)
    captions = [c.text for c in captioner.caption([path.read_bytes() for path in unseen])]
    references = [scene.captions for scene in unseen.values()]
    named = [
        word in text
        for text, scene in zip(captions, unseen.values(), strict=True)
        for word in scene
    ]
    assert sum(named) / len(named) > 0.85
    shuffled = random.Random(0).sample(captions, len(captions))
    assert cider(captions, references) > 2 * cider(shuffled, references)


def test_mlflow_has_the_run(demo):
    run = client().get_run(registry.resolve(MODEL).run.id)
    assert {"learning_rate", "data_fingerprint"} <= run.data.params.keys()
    assert {
        "train_loss",
        "val_cider",
        "captions_per_second",
        "test_cider",
    } <= run.data.metrics.keys()
    folders = {entry.path for entry in client().list_artifacts(run.info.run_id)}
    assert folders == {"model", "reports", "samples"}


def test_the_pyfunc_and_an_export_caption_alike_in_fresh_processes(demo, unseen, tmp_path):
    photo = next(iter(unseen))
    code = f"""
import mlflow, pandas, pathlib, sys
mlflow.set_tracking_uri(sys.argv[1])
folder = pathlib.Path(mlflow.artifacts.download_artifacts({MODEL!r}, dst_path=sys.argv[3]))
assert not list(folder.rglob("*.pkl"))
images = pandas.DataFrame({{"image": [pathlib.Path(sys.argv[2]).read_bytes(), b""]}})
print(mlflow.pyfunc.load_model({MODEL!r}).predict(images).to_json(orient="records"))
"""
    arguments = client().tracking_uri, photo, tmp_path / "download"
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], cwd=tmp_path)
    good, bad = json.loads(output)

    raycap("export", tmp_path / "bundle", "--model", MODEL)
    nothing = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    row = raycap_json("caption", photo, "--model", tmp_path / "bundle", **nothing)
    assert (good["caption"], bad["error"]) == (row["caption"], "the file is empty")


def test_the_page_gives_the_caption_of_the_command_line(demo, unseen, chromium):
    photo, (port,) = next(iter(unseen)), free_ports(1)
    with running("serve", "--port", port, "--index", "none") as server:
        caption = raycap_json("caption", photo)["caption"]
        until(lambda: server.said("Serving starter"), 400)
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=chromium).new_page()
            page.goto(f"http://127.0.0.1:{port}")
            page.set_input_files("input[type=file]", photo)
            expect(page.locator("#caption")).to_have_text(caption, timeout=120_000)
