import json
import subprocess
import sys

import pytest

from support import tiny
from support.command import raycap

pytestmark = pytest.mark.usefixtures("home")


def test_help_needs_neither_torch_nor_ray():
    code = "import sys, raycap.jobs.cli; print({'torch', 'ray', 'mlflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_mistake_gets_one_line_and_status_2(tmp_path):
    done = raycap("prepare", tmp_path / "nothing", status=2)
    assert done.stderr == f"raycap: There are no files at {tmp_path}/nothing. Check the address.\n"
    assert not done.stdout


def test_the_starter_captions_at_once_and_a_bad_image_costs_only_its_row(tmp_path):
    (tmp_path / "a [b].png").write_bytes(tiny.picture())
    (tmp_path / "bad.jpg").write_bytes(b"")
    done = raycap("caption", tmp_path, "--top", 3, "--max-words", 9, "--json")
    good, bad = map(json.loads, done.stdout.splitlines())
    assert (good["image"], good["error"]) == (f"{tmp_path}/a [b].png", None)
    assert 0 < len(good["caption"].split()) <= 9
    assert good["alternatives"][0]["score"] <= good["score"]
    assert (bad["caption"], bad["error"]) == (None, "the file is empty")
    assert "starter" in done.stderr
    assert "1 of 2 images failed" in done.stderr


def test_caption_fails_when_every_image_does(tmp_path):
    (tmp_path / "bad.jpg").write_bytes(b"text")
    assert "not an image" in raycap("caption", tmp_path / "bad.jpg", status=1).stdout
