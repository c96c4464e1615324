"""Offline jobs on a two-node Ray, on disk and on S3, while things die."""

import os
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
from ray.cluster_utils import Cluster

from raycap.pipelines import cluster, storage
from raycap.pipelines.offline.parts import Parts
from support import colours
from support.stack import kill
from support.tiny import picture
from support.waiting import until

BLOCK, BLOCKS = 64, 14
DRIVER = [sys.executable, "-c", "from support.colours import main; main()"]


class Nodes:
    """A head without CPUs, so that all work is on nodes that can die."""

    def __init__(self):
        self.ray, self.workers = Cluster(), []
        self.ray.add_node(num_cpus=0, include_dashboard=False, object_store_memory=2**27)
        self.add()

    def add(self, wait=False, **resources):
        own = {"object_store_memory": 2**27, "runtime_env_dir_name": uuid.uuid4().hex}
        self.workers.append(self.ray.add_node(num_cpus=1, wait=wait, **own, **resources))

    def kill_oldest(self):
        kill_node(self.workers.pop(0))


def kill_node(node):
    for _, process in node.live_processes():
        with suppress(psutil.NoSuchProcess):
            daemon = psutil.Process(process.pid)
            kill([daemon, *daemon.children(recursive=True)])


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


@pytest.fixture(scope="module")
def nodes(s3_server):
    quick = {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "0"}
    with (
        cluster.confined() as folder,
        patch.dict(os.environ, s3_server | quick, HOME=folder, RAY_TMPDIR=folder),
    ):
        nodes = Nodes()
        os.environ["RAY_ADDRESS"] = nodes.ray.address
        yield nodes
        for node in nodes.ray.list_all_nodes():
            kill_node(node)


class Scene:
    def __init__(self, base, signs):
        self.source, self.output, self.signs = f"{base}/in", f"{base}/out", signs
        self.expected = []
        for n in range(BLOCK * BLOCKS):
            colour = None if n % 100 == 7 else f"{n * 7919:06x}"
            image = f"{self.source}/{n:04}.png"
            storage.write(image, picture(f"#{colour}", (2, 2)) if colour else b"broken")
            self.expected.append((image, colour))
        until(lambda: storage.stat(image).settled, 10)

    @contextmanager
    def driver(self):
        command = [*DRIVER, self.source, self.output, self.signs]
        with subprocess.Popen(command, cwd=Path(colours.__file__).parents[1]) as process:
            try:
                yield process
            finally:
                process.kill()
        until(lambda: not any(map(is_alive, set(self.signatures()))), 120)

    def hold_after(self, blocks):
        """Lets so many more be done."""
        before = list(self.signs.glob("hold-*"))
        if blocks is not None:
            (self.signs / f"hold-{len(self.signatures()) + blocks}").touch()
        for file in before:
            file.unlink()

    def signatures(self):
        return colours.signatures(self.signs)

    def wait_until_held(self, driver):
        until(lambda: driver.poll() is not None or colours.held_back(self.signs), 240)
        assert driver.poll() is None

    def committed(self):
        return sum(map(len, Parts(self.output).read(["image"])))

    def check(self, driver):
        self.hold_after(None)
        assert driver.wait(240) == 0
        assert [(r["image"], r["caption"]) for r in colours.rows(self.output)] == self.expected


@pytest.fixture(params=["disk", "s3"])
def scene(request, nodes, tmp_path):
    base = str(tmp_path) if request.param == "disk" else f"s3://photos/{uuid.uuid4().hex}"
    return Scene(base, tmp_path)


def test_a_killed_driver_resumes_and_reads_no_finished_image_again(scene):
    with scene.driver():  # while it starts
        until(lambda: storage.is_file(f"{scene.output}/_job.json"), 120)
    scene.hold_after(3)
    with scene.driver() as driver:  # while it waits, with all its results committed
        scene.wait_until_held(driver)
        until(lambda: scene.committed() >= 2 * BLOCK, 60)
    finished = scene.committed()
    scene.hold_after(2)
    with scene.driver() as driver:  # with results in hand
        scene.wait_until_held(driver)
    assert finished <= scene.committed() < len(scene.expected)

    left, before = BLOCKS - scene.committed() // BLOCK, len(scene.signatures())
    with scene.driver() as driver:
        scene.check(driver)
    assert len(scene.signatures()) - before == left


@pytest.mark.parametrize("scene", ["s3"], indirect=True)
def test_a_job_outlives_an_actor_a_node_and_its_store_and_grows_with_the_cluster(
    scene, nodes, seaweed
):
    scene.hold_after(1)
    with scene.driver() as driver:
        scene.wait_until_held(driver)
        kill([psutil.Process(scene.signatures()[-1])])
        scene.hold_after(1)
        scene.wait_until_held(driver)

        nodes.add()
        actors = len(set(scene.signatures()))
        until(lambda: len(set(scene.signatures())) > actors, 240)
        nodes.kill_oldest()
        scene.hold_after(3)
        scene.wait_until_held(driver)

        with seaweed.away():
            scene.hold_after(None)
            with pytest.raises(subprocess.TimeoutExpired):
                driver.wait(8)
        scene.check(driver)


@pytest.mark.parametrize("scene", ["disk"], indirect=True)
def test_where_there_is_a_gpu_it_gets_the_only_actor(scene, nodes):
    """Ray takes the GPU on trust, and this model never touches it."""
    nodes.add(num_gpus=1, wait=True)
    with scene.driver() as driver:
        scene.check(driver)
    assert len(set(scene.signatures())) == 1
