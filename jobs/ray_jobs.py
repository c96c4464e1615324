"""A cluster's Ray Jobs API, for jobs that run raycap."""

import asyncio
import os
import re
import secrets
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest.mock import patch

import aiohttp
import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from raycap.jobs import remote
from raycap.models.errors import RaycapError
from raycap.pipelines import cluster, shipping

Listener = Callable[[str], None]

_STOPPED = 130  # as after Ctrl-C
_COMMAND = "raycap"  # the key of a job's command line, in its metadata
_RAYS_OWN = re.compile(r"Running entrypoint for job |.*\tINFO job_manager")


class Jobs:
    def __init__(self, address: str) -> None:
        self.address = address if "://" in address else f"http://{address}"
        if not self.address.startswith(("http://", "https://")):
            raise RaycapError("--address takes the dashboard's URL, such as http://head:8265.")
        # Ray would let either of its address variables overrule the argument.
        with self._explained(), patch.dict(os.environ, RAY_API_SERVER_ADDRESS=self.address):
            try:
                self.client = JobSubmissionClient(self.address)
            except (RuntimeError, KeyError) as error:  # something else answered
                raise ConnectionError from error

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError as error:
            raise RaycapError(
                f"Ray at {self.address} refused us. {cluster.TOKEN_REMEDY}"
            ) from error
        except (ConnectionError, requests.RequestException, aiohttp.ClientError) as error:
            raise RaycapError(
                f"Can't reach Ray's Jobs API at {self.address}. Give the URL of the cluster's "
                "dashboard, usually on port 8265."
            ) from error

    def start(
        self,
        words: Sequence[str],
        variables: Mapping[str, str],
        label: str = "",
        folder: Path | None = None,
    ) -> str:
        """Run `remote` with these words, in a copy of `folder`. Gives the job's name."""
        with self._explained(), shipping.runtime_env(variables) as runtime_env:
            return self.client.submit_job(
                entrypoint=shlex.join(["python", "-m", remote.__name__, *words]),
                submission_id=f"raycap-{secrets.token_hex(4)}",
                runtime_env=runtime_env | ({"working_dir": str(folder)} if folder else {}),
                metadata={_COMMAND: label},
            )

    def follow(self, job: str, on_result: Listener, on_message: Listener) -> int:
        """Pass on the job's lines from the first until it ends. Gives its exit status."""
        passed = 0

        async def tail() -> None:
            nonlocal passed
            count, rest = 0, ""
            async for text in self.client.tail_job_logs(job):
                *lines, rest = (rest + text).split("\n")
                for line in lines[max(passed - count, 0) :]:
                    _sort(line, on_result, on_message)
                count += len(lines)
                passed = max(passed, count)

        while True:
            self._details(job)
            # Proxies cut a link that has been quiet for long.
            with self._explained(), suppress(RuntimeError, aiohttp.ClientConnectionError):
                asyncio.run(tail())
                if (details := self._details(job)).status.is_terminal():
                    return _exit_status(details, on_message)
            time.sleep(1)

    def replay(self, job: str, on_result: Listener, on_message: Listener) -> None:
        """The job's lines so far."""
        self._details(job)
        for line in self.client.get_job_logs(job).removesuffix("\n").split("\n"):
            _sort(line, on_result, on_message)

    def overview(self, job: str | None = None) -> list[dict[str, Any]]:
        """A row for this job, or for each of raycap's."""
        with self._explained():
            found = [self._details(job)] if job else self.client.list_jobs()
        return [
            {
                "job": details.submission_id,
                "status": details.status.lower(),
                "exit_status": details.driver_exit_code,
                "started": f"{datetime.fromtimestamp((details.start_time or 0) / 1000):%F %T}",
                "command": (details.metadata or {}).get(_COMMAND, details.entrypoint),
            }
            for details in sorted(found, key=lambda details: details.start_time or 0)
            if job or (details.submission_id and (details.metadata or {}).get(_COMMAND))
        ]

    def stop(self, job: str) -> bool:
        """Whether it was still going."""
        self._details(job)
        return self.client.stop_job(job)

    def _details(self, job: str) -> JobDetails:
        with self._explained():
            try:
                return self.client.get_job_info(job)
            except RuntimeError as error:
                raise RaycapError(
                    f"{self.address} has no job {job}. `raycap status` lists them."
                ) from error


def _sort(line: str, on_result: Listener, on_message: Listener) -> None:
    message, marked, result = line.partition(remote.RESULT)
    if message and not _RAYS_OWN.match(message):
        on_message(message)
    if marked:
        on_result(result)


def _exit_status(details: JobDetails, on_message: Listener) -> int:
    if details.status == JobStatus.STOPPED:
        on_message("The job was stopped.")
        return _STOPPED
    if details.driver_exit_code is None:  # it never started, or its node was lost
        on_message(f"The job failed: {details.message}")
        return 1
    return details.driver_exit_code if details.driver_exit_code >= 0 else 1
