"""Whether every node of a cluster reaches the same files and servers as this machine."""

import os
import socket
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raycap.models.errors import RaycapError
from raycap.pipelines import storage

STORAGE_REMEDY = "Set RAYCAP_STORAGE to an s3:// address, or to a folder that every node mounts."


class Landmark(NamedTuple):
    """A file or folder as it is here, or a server. Another machine may have its own under the
    same path, but not one that changed in the same nanosecond."""

    address: str
    modified: int | None = None

    def is_in_reach(self) -> bool:
        try:
            if self.modified is not None:
                return Path(self.address).stat().st_mtime_ns == self.modified
            url = urlsplit(self.address)
            port = url.port or socket.getservbyname(url.scheme)
            socket.create_connection((url.hostname, port), timeout=5).close()
        except OSError:
            return False
        return True


def nearest(path: Path) -> Path:
    """As much of it as exists."""
    return next(part for part in (path, *path.parents) if part.exists())


@contextmanager
def landmark_at(path: Path) -> Iterator[Landmark]:
    """A folder's time changes as others write to it, so where possible it gets a passing file."""
    place = nearest(path)
    if place.is_dir() and os.access(place, os.W_OK):
        with tempfile.NamedTemporaryFile(prefix=".raycap-", dir=place) as file:
            yield Landmark(file.name, Path(file.name).stat().st_mtime_ns)
    else:
        yield Landmark(str(place), place.stat().st_mtime_ns)


def on_every_node[T](function: Callable[[], T]) -> list[T]:
    task = ray.remote(num_cpus=0)(function)
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    # Soft, as a node may have died just now.
    strategies = [NodeAffinitySchedulingStrategy(node, soft=True) for node in nodes]
    return ray.get([task.options(scheduling_strategy=s).remote() for s in strategies])


def out_of_reach(landmarks: Sequence[Landmark]) -> list[bool]:
    """For each, whether some node of the connected cluster can't reach it."""
    views = on_every_node(lambda: [landmark.is_in_reach() for landmark in landmarks])
    return [not all(seen) for seen in zip(*views, strict=True)]


def check_storage(address: str) -> None:
    """Workers would otherwise store features and checkpoints where nobody finds them."""
    if "://" not in address:
        with landmark_at(Path(address)) as landmark:
            if any(out_of_reach([landmark])):
                raise unreachable(address, STORAGE_REMEDY)


def storage_fault(root: str) -> str | None:
    """Why this machine can't write and read there, if it can't."""
    folder = storage.join(root, f".doctor-{uuid.uuid4().hex}")
    file = storage.join(folder, "probe")
    try:
        storage.write(file, b"raycap")
        intact = storage.read(file) == b"raycap"
        storage.delete_folder(folder)
    except (RaycapError, OSError) as error:
        return str(error).rpartition("': ")[2]
    return None if intact else "a file came back changed"


def unreachable(address: str, remedy: str) -> RaycapError:
    return RaycapError(f"Not every node of the cluster can reach {address}. {remedy}")
