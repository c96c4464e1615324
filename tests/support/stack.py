"""infra/local.py, run as a user would, and faults to inflict on it."""

import os
import shlex
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from support.command import addresses_of
from support.waiting import until

INFRA = Path(__file__).parents[2] / "infra"


class Stack:
    def __init__(self, folder, process):
        self.folder, self.process = folder, process
        words = shlex.split((folder / "env").read_text())
        self.variables = dict(word.split("=", 1) for word in words[1::2])

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def running(self, text):
        """Its processes with this in their command line."""
        found = []
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                found += [process] if text in " ".join(process.cmdline()) else []
        return found

    def addresses(self):
        return addresses_of(self.family())

    def kill_second_node(self):
        (raylet,) = self.running("--node-name=worker")
        kill([raylet, *raylet.children(recursive=True)])


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def local_stack(folder, **variables):
    log = folder / "log"
    with log.open("w") as file:
        command = [sys.executable, INFRA / "local.py", folder]
        process = subprocess.Popen(command, env=os.environ | variables, stdout=file, stderr=file)
    try:
        until(lambda: process.poll() is not None or "Up until" in log.read_text(), 400)
        assert process.poll() is None, log.read_text()
        yield Stack(folder, process)
    finally:
        process.terminate()
        process.wait(120)
