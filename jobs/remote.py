"""The cluster's side of `raycap submit`: `run WORDS…` or `survey JSON`, as a Ray job.

A job has one log for both its streams, so the lines of standard output are marked there.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

RESULT = "\x1e"  # raycap's messages never hold control characters


def run(words: Sequence[str]) -> int:
    command = [sys.executable, "-m", "raycap.jobs", *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for line in process.stdout or ():
            os.write(1, RESULT.encode() + line)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def survey(places: str) -> None:
    """Which places some node can't reach, and which settings the cluster has of its own."""
    import ray

    from raycap.pipelines import reach, shipping

    with ray.init(log_to_driver=False), ExitStack() as stack:
        landmarks = {}
        for address, known, theirs in json.loads(places):
            landmarks[address] = reach.Landmark(*theirs)
            # A volume that the submitter doesn't mount need only be the same on every node.
            if known and Path(known) in reach.nearest(Path(address)).parents:
                landmarks[address] = stack.enter_context(reach.landmark_at(Path(address)))
        lost = reach.out_of_reach(list(landmarks.values()))
    found = {
        "unreachable": [address for address, out in zip(landmarks, lost, strict=True) if out],
        "own": [name for name in shipping.VARIABLES if os.environ.get(name)],
    }
    print(RESULT + json.dumps(found))


if __name__ == "__main__":
    _, verb, *arguments = sys.argv
    if verb == "survey":
        survey(*arguments)
    else:
        sys.exit(run(arguments))
