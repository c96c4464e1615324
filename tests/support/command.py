"""The installed `raycap` command, run as a user would."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

RAYCAP = str(Path(sys.executable).with_name("raycap"))


def raycap(*arguments, status=0, **variables):
    done = subprocess.run(
        [RAYCAP, *map(str, arguments)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == status, done.stderr
    return done


def raycap_json(*arguments, **variables):
    return json.loads(raycap(*arguments, "--json", **variables).stdout)


def addresses_of(processes):
    """Where they listen, and whom they talk to."""
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for link in process.net_connections():
                if link.raddr or link.status == psutil.CONN_LISTEN:
                    found.add((link.raddr or link.laddr).ip.removeprefix("::ffff:"))
    return found


class Running:
    """A command in the background, and every process that it has started."""

    def __init__(self, arguments, variables, output):
        self.mark, self.output = uuid.uuid4().hex, output
        self.process = subprocess.Popen(
            [RAYCAP, *map(str, arguments)],
            env=os.environ | variables | {"RAYCAP_TEST_MARK": self.mark, "SPT_NOENV": "1"},
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def said(self, text):
        said = Path(self.output.name).read_text()
        assert text in said or self.process.poll() is None, said
        return text in said

    def family(self):
        """Known by their environment, since orphans are nobody's children."""
        everyone = psutil.process_iter(["environ"])
        return [
            p for p in everyone if (p.info["environ"] or {}).get("RAYCAP_TEST_MARK") == self.mark
        ]

    def addresses(self):
        return addresses_of(self.family())

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def kill(self):
        while family := self.family():
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()


@contextmanager
def running(*arguments, **variables):
    with tempfile.NamedTemporaryFile() as output:
        command = Running(arguments, variables, output)
        try:
            yield command
        finally:
            command.kill()
