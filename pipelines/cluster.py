"""The Ray cluster: the user's own at RAY_ADDRESS, or a private one that stays on loopback."""

import os
import secrets
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants

from raycap.models.errors import RaycapError

_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this is what binds to loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # one report is sent even when disabled
    "RAY_AUTH_MODE": "token",  # keeps out the machine's other users
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "GLOO_SOCKET_IFNAME": "lo0" if psutil.MACOS else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}

# For the processes that run torch.
TORCH_ENV = {
    # By default glibc hands large tensors back to the kernel, and each batch faults them in again.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
    "MALLOC_ARENA_MAX": "1",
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
    try:
        ray.init(address)
    except ConnectionError as error:
        raise RaycapError(
            f"Can't reach Ray at {address}. Check RAY_ADDRESS, or unset it to use a private Ray."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory(prefix="rc", ignore_cleanup_errors=True) as folder,
        patch.dict(os.environ, _PRIVATE),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # was read on import
    ):
        # A head node probes cloud metadata addresses unless this file is in its home. So it gets
        # a home of its own, and workers get the real one back.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        for_workers = {"env_vars": {"HOME": str(Path.home())}}
        others = set(psutil.Process().children())
        daemons: set[psutil.Process] = set()
        try:
            with patch.dict(os.environ, HOME=folder):
                ray.init(
                    "local", include_dashboard=False, runtime_env=for_workers, _temp_dir=folder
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
    psutil.wait_procs(family, timeout=2)


def node_cpus() -> list[int]:
    return [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]


def gpus() -> int:
    return int(ray.cluster_resources().get("GPU", 0))
