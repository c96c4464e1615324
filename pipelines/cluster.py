"""The Ray cluster: the user's own at RAY_ADDRESS, or a private one that stays on loopback."""

import json
import os
import re
import secrets
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants
from ray._private.utils import get_num_cpus
from ray.exceptions import AuthenticationError

from raycap.models.errors import RaycapError
from raycap.pipelines import reach, settings, shipping

ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if psutil.MACOS else "lo", "NCCL_SOCKET_IFNAME": "lo"}
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this is what binds to loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # one report is sent even when disabled
    "RAY_AUTH_MODE": "token",  # keeps out the machine's other users
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    **ON_LOOPBACK,
}
# With no dashboard nobody reads these, and our workers can't use the ones started ahead.
_THRIFTY = {
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}

TOKEN_REMEDY = "Set RAY_AUTH_TOKEN to its token, or RAY_AUTH_MODE=disabled if it has none."
_IN_A_JOB = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_DEATH_CHECKS = 40

# For the processes that run torch.
TORCH_ENV = {
    # By default glibc hands large tensors back to the kernel, and each batch faults them in again.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # transparent huge pages
    # oneDNN compiles a kernel for each shape, and a step has one for each number of sentences.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "8192",
}


@contextmanager
def connect() -> Iterator[None]:
    """Ray is up inside the block. Nested blocks, and a caller's own `ray.init`, share it."""
    if ray.is_initialized():
        yield
        return
    address = os.environ.get("RAY_ADDRESS")
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with _existing(address) if address else _private():
        if threading.current_thread() is threading.main_thread():
            signal.signal(
                signal.SIGTERM, on_sigterm
            )  # `ray.init` put its own in the caller's place
        yield


@contextmanager
def _existing(address: str) -> Iterator[None]:
    if not re.fullmatch(r"auto|[^/]+:\d+", address):
        raise RaycapError(
            "RAY_ADDRESS must be the head's HOST:PORT, or auto, on one of the cluster's machines. "
            "From elsewhere, unset it and use `raycap submit --address URL -- COMMAND`."
        )
    try:
        if address != "auto" and not reach.Landmark(f"tcp://{address}").is_in_reach():
            raise ConnectionError  # Ray would take minutes to give up
        if os.environ.get(_IN_A_JOB):  # which brought its own code and settings
            ray.init(address)
        else:
            with shipping.runtime_env(shipping.settings_to_pass()) as runtime_env:
                ray.init(address, runtime_env=runtime_env)
    except ConnectionError as error:
        raise RaycapError(
            f"Can't reach Ray at {address}. Check RAY_ADDRESS, or unset it to use a private Ray."
        ) from error
    except AuthenticationError as error:
        raise RaycapError(f"Ray at {address} refused us. {TOKEN_REMEDY}") from error
    try:
        if len(_nodes()) > 1:
            reach.check_storage(settings.stored())
        yield
    finally:
        ray.shutdown()


@contextmanager
def confined() -> Iterator[str]:
    """A Ray started inside the block stays on loopback, provided that its head is given this
    folder as its HOME. It would otherwise probe cloud metadata addresses."""
    with (
        tempfile.TemporaryDirectory(prefix="rc", ignore_cleanup_errors=True) as folder,
        patch.dict(os.environ, _PRIVATE),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # was read on import
    ):
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        yield folder


@contextmanager
def _private() -> Iterator[None]:
    with confined() as folder:
        for_workers = {"env_vars": {"HOME": str(Path.home())}}
        others = set(psutil.Process().children())
        daemons: set[psutil.Process] = set()
        try:
            with patch.dict(os.environ, _THRIFTY, HOME=folder):
                ray.init(
                    "local",
                    num_cpus=usable_cpus(),
                    include_dashboard=False,
                    runtime_env=for_workers,
                    _temp_dir=folder,
                )
            daemons = set(psutil.Process().children()) - others
            yield
        finally:
            _shut_down(daemons)


def _shut_down(daemons: set[psutil.Process]) -> None:
    """Ray's workers outlive `ray.shutdown` until they notice that it is gone."""
    family = list(daemons)
    for daemon in daemons:
        with suppress(psutil.NoSuchProcess):
            family += daemon.children(recursive=True)
    ray.shutdown()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    # `wait_procs` alone would also wait for orphans to be reaped, which a container may never do.
    for _ in range(_DEATH_CHECKS):
        if not any(map(_is_running, psutil.wait_procs(family, timeout=0.05)[1])):
            break


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


def usable_cpus() -> int:
    """Ray heeds a container's quota, but not the affinity that taskset and Slurm set."""
    quota = int(get_num_cpus(override_docker_cpu_warning=True)) or 1
    return min(quota, len(os.sched_getaffinity(0))) if psutil.LINUX else quota


def node_cpus() -> list[int]:
    """Of the cluster at its largest, like `gpus`."""
    return [int(node.get("CPU", 0)) for node in _capacity()]


def gpus() -> int:
    return sum(int(node.get("GPU", 0)) for node in _capacity())


def is_one_machine() -> bool:
    return not node_groups() and len({node["NodeManagerAddress"] for node in _nodes()}) == 1


def node_groups() -> list[dict[str, int]]:
    """The nodes that an autoscaler may start. Ray doesn't tell, so the cluster's manifest does."""
    try:
        groups = json.loads(os.environ.get("RAYCAP_NODE_GROUPS") or "[]")
        return [
            {"CPU": int(group["cpus"]), "GPU": int(group.get("gpus", 0))}
            for group in groups
            for _ in range(group["nodes"])
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise RaycapError(
            'RAYCAP_NODE_GROUPS must be JSON like [{"nodes": 4, "cpus": 8, "gpus": 1}].'
        ) from error


def _capacity() -> list[dict[str, int]]:
    return node_groups() or [node["Resources"] for node in _nodes()]


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]
