"""Runs Python in a process of its own, and watches its time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

import psutil

from raycap.models.errors import RaycapError

_LOOK_SECONDS = 10  # adding up shared memory takes time from the process that is being timed


class Usage(NamedTuple):
    seconds: float
    driver_gb: float  # the most that the process itself had resident
    all_processes_gb: float  # with those that it started, in proportion where they share
    output: str


def raycap(*arguments: str, home: str) -> Usage:
    """The command line, on a private Ray and with nothing of the user's."""
    return python("raycap.jobs", *arguments, home=home)


def python(module: str, *arguments: str, home: str) -> Usage:
    own = {"RAYCAP_HOME": home, "RAYCAP_STORAGE": "", "RAY_ADDRESS": "", "MLFLOW_TRACKING_URI": ""}
    command, driver, everyone = [sys.executable, "-P", "-m", module, *arguments], 0, 0
    with tempfile.TemporaryFile("w+") as output, ThreadPoolExecutor(1) as waiter:
        started = time.perf_counter()
        child = subprocess.Popen(command, env=os.environ | own, stdout=output, stderr=output)
        process, ended, looked = psutil.Process(child.pid), waiter.submit(child.wait), started
        while not wait([ended], timeout=0.25).done:
            with suppress(psutil.NoSuchProcess):
                driver = max(driver, process.memory_info().rss)
                if time.perf_counter() > looked + _LOOK_SECONDS:
                    looked, family = time.perf_counter(), [process, *process.children(True)]
                    everyone = max(everyone, sum(p.memory_full_info().pss for p in family))
        seconds = time.perf_counter() - started
        output.seek(0)
        said = output.read()
    if ended.result():
        raise RaycapError(f"`{module} {' '.join(arguments)}` failed: {said[-500:]}")
    return Usage(seconds, driver / 1e9, max(driver, everyone) / 1e9, said)
