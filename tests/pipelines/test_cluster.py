"""What needs no running cluster. See also end_to_end/test_stack.py."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from raycap.models.errors import RaycapError
from raycap.models.hub import HubFile
from raycap.pipelines import cluster, reach, shipping

pytestmark = pytest.mark.usefixtures("home")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Linux only")
def test_a_private_ray_gets_only_the_cores_that_we_may_use():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert cluster.usable_cpus() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_cluster_scaled_to_zero_counts_at_its_largest(monkeypatch):
    groups = '[{"nodes": 2, "cpus": 16}, {"nodes": 3, "cpus": 4, "gpus": 2}]'
    monkeypatch.setenv("RAYCAP_NODE_GROUPS", groups)
    assert (cluster.node_cpus(), cluster.gpus()) == ([16, 16, 4, 4, 4], 6)
    assert not cluster.is_one_machine()
    monkeypatch.setenv("RAYCAP_NODE_GROUPS", "[4]")
    with pytest.raises(RaycapError, match="must be JSON like"):
        cluster.gpus()


@pytest.mark.parametrize(
    ("address", "message"),
    [("127.0.0.1:9", "Can't reach Ray"), ("http://127.0.0.1:9", "raycap submit")],
)
def test_a_wrong_ray_address_is_told_at_once(monkeypatch, address, message):
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(RaycapError, match=message), cluster.connect():
        pass


def test_a_copy_of_a_folder_is_not_the_folder(tmp_path):
    (tmp_path / "data").mkdir()
    with reach.landmark_at(tmp_path / "data" / "new" / "*.jpg") as landmark:
        assert landmark.is_in_reach()
    assert not landmark.is_in_reach()
    assert not any((tmp_path / "data").iterdir())


def test_the_shipped_package_stands_alone(tmp_path):
    code = "from raycap import jobs, models; print(jobs.__file__, models.__file__, sep='|')"
    with shipping.runtime_env({}) as runtime_env:
        package = Path(shutil.copytree(runtime_env["py_modules"][0], tmp_path / "raycap"))
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert all(Path(file).is_relative_to(package) for file in found.split("|"))
    assert (package / "models" / "starter" / "bundle.json").is_file()


def test_weights_reach_another_machine_through_storage(tmp_path, monkeypatch):
    exported = tmp_path / "encoder.safetensors"
    exported.write_bytes(b"weights")
    file = HubFile("nobody/nothing", hashlib.sha256(b"weights").hexdigest())
    monkeypatch.setenv("RAYCAP_STORAGE", str(tmp_path / "storage"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    file.fetch(exported)
    assert not (tmp_path / "storage").exists()  # a private Ray needs no copy

    monkeypatch.setenv("RAY_ADDRESS", "auto")
    file.fetch(exported)
    exported.unlink()
    monkeypatch.setenv("RAYCAP_HOME", str(tmp_path / "elsewhere"))
    assert file.checked(exported).read_bytes() == b"weights"
