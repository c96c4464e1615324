from contextlib import suppress

import psutil

from raycap.jobs.scenes import write_scenes
from support.command import running
from support.waiting import until


def test_it_stays_on_loopback_and_ctrl_c_leaves_no_process(home, tmp_path):
    write_scenes(tmp_path / "data", train=16, held_out=4)
    addresses = set()

    def working():
        addresses.update(run.addresses())
        return run.said("Ran ") or any(map(is_an_actor, run.family()))

    with running("train", tmp_path / "data") as run:
        until(working, 400)
        run.press_ctrl_c()
        run.process.wait(120)
        assert run.family() == []
    assert addresses == {"127.0.0.1"}


def is_an_actor(process):
    with suppress(psutil.NoSuchProcess):
        return process.name().startswith("ray::MapWorker")
