"""Starts a command on a cluster, once it is known that the nodes can reach all that it needs."""

import json
import logging
import os
import shlex
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from typer import Context

from raycap.jobs.invocation import Invocation
from raycap.jobs.ray_jobs import Jobs
from raycap.models.errors import RaycapError
from raycap.pipelines import reach, shipping
from raycap.pipelines.shipping import SERVERS, STORAGE, TRACKING

log = logging.getLogger(__name__)

_PATH_REMEDY = "Give an s3:// address, or a folder that every node mounts at the same path."
_REMEDIES = {
    STORAGE: reach.STORAGE_REMEDY,
    TRACKING: f"Set {TRACKING} to an MLflow server that they can.",
}


class Survey(NamedTuple):
    unreachable: Sequence[str] = ()  # from some node
    own: Sequence[str] = ()  # the variables that the cluster sets for itself


def submit(address: str, context: Context, words: list[str]) -> tuple[Jobs, str]:
    """Gives the cluster's jobs, and the name of the new one."""
    with tempfile.TemporaryDirectory() as folder:
        invocation = Invocation(Path(folder))
        invocation.read(context, words)
        jobs, variables = Jobs(address), shipping.settings_to_pass()
        doubtful = [
            *invocation.paths,
            *filter(None, map(_local, variables, variables.values(), strict=True)),
        ]
        found = _survey(jobs, doubtful) if doubtful or _withheld(variables) else Survey()
        for path in invocation.paths:
            if path in found.unreachable:
                raise reach.unreachable(path, _PATH_REMEDY)
        files = invocation.folder if any(invocation.folder.iterdir()) else None
        passed = settings_for(found, variables)
        return jobs, jobs.start(["run", *invocation.words], passed, shlex.join(words), files)


def settings_for(cluster: Survey, variables: Mapping[str, str]) -> dict[str, str]:
    """Ours, except where the cluster has its own and ours is a mere default, holds a secret, or is
    a port on this machine, such as one forwarded from the cluster."""
    passed, withheld = dict(variables), _withheld(variables)
    for name in [*variables, *withheld]:
        place = None if name in withheld else _local(name, variables[name])
        lost = place in cluster.unreachable
        forwarded = lost and "://" in str(place)
        if name in cluster.own and (not os.environ.get(name) or name in withheld or forwarded):
            log.info(f"Using the cluster's own {name}.")
            passed.pop(name, None)
        elif name in withheld:
            raise RaycapError(
                f"{name} may hold a password, which anyone who lists the cluster's jobs could "
                "read. Set it on the cluster's nodes as well."
            )
        elif lost:
            remedy = _REMEDIES.get(name, f"Set {name} to an address that they can.")
            raise reach.unreachable(variables[name], remedy)
    return passed


def _withheld(variables: Mapping[str, str]) -> list[str]:
    return [name for name in SERVERS if os.environ.get(name) and name not in variables]


def _local(name: str, value: str) -> str | None:
    """The folder or the loopback server that a setting names, if it does."""
    if database := shipping.sqlite_file(value):
        return str(database.parent)
    if name == STORAGE:
        return None if "://" in value else value
    host = (urlsplit(value).hostname or "") if name in SERVERS else ""
    return value if host in ("localhost", "::1") or host.startswith("127.") else None


def _survey(jobs: Jobs, addresses: Iterable[str]) -> Survey:
    results: list[str] = []
    messages: list[str] = []
    with ExitStack() as stack:
        places: list[tuple[str, str | None, reach.Landmark]] = []
        for address in dict.fromkeys(addresses):
            if "://" in address:
                places.append((address, None, reach.Landmark(address)))
            else:
                landmark = stack.enter_context(reach.landmark_at(Path(address)))
                places.append((address, str(reach.nearest(Path(address))), landmark))
        job = jobs.start(["survey", json.dumps(places)], {})
        if jobs.follow(job, results.append, messages.append):
            raise RaycapError(
                f"The cluster can't run raycap ({''.join(messages[-1:])}). Its `python` needs "
                "raycap's dependencies, as in the image that infra/Dockerfile builds."
            )
    jobs.client.delete_job(job)
    return Survey(**json.loads(results[0]))
