"""`models/` by itself, as on a GPU host with no network and few packages."""

import os
import subprocess
import sys
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from raycap.models import checks

# Python refuses to import a module that it has noted as None.
WITHOUT = """
import runpy, sys
sys.modules.update(dict.fromkeys({}))
runpy.run_module({!r}, run_name="__main__")
"""


def with_requirements(name):
    needed = (Requirement(line) for line in requires(name) or ())
    own = (r.name for r in needed if not r.marker or r.marker.evaluate())
    return {canonicalize_name(name)}.union(*map(with_requirements, own))


@pytest.fixture
def on_a_bare_host(tmp_path):
    (tmp_path / "raycap").mkdir()
    (tmp_path / "raycap" / "models").symlink_to(Path(checks.__file__).parent)
    there = {"raycap"}.union(*map(with_requirements, ["timm", "pillow", "numpy"]))
    absent = [
        module
        for module, owners in packages_distributions().items()
        if not there & set(map(canonicalize_name, owners))
    ]
    absent += ["raycap.jobs", "raycap.pipelines", "raycap.serve"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}

    def run(module, *arguments):
        command = [sys.executable, "-c", WITHOUT.format(absent, module), *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=offline, text=True)

    return run


def test_the_checks_pass(on_a_bare_host):
    assert on_a_bare_host("raycap.models.checks").count("passed: ") == len(checks.CHECKS)


def test_the_timing_runs(on_a_bare_host):
    assert "times as fast" in on_a_bare_host("raycap.models.timing", "--count=4")
