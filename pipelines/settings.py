"""Where raycap keeps things. Environment variables move each part to real infrastructure."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_data_path

from raycap.pipelines import storage

log = logging.getLogger(__name__)

MODEL_NAME = "raycap"
NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"  # of a model or an index
_DATABASE = "mlflow.db"


def home() -> Path:
    folder = Path(os.environ.get("RAYCAP_HOME") or user_data_path("raycap")).expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def stored(*parts: str) -> str:
    """An address for raycap's own files, which every node must be able to reach."""
    return storage.join(storage.absolute(os.environ.get("RAYCAP_STORAGE") or home()), *parts)


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / _DATABASE}"


def has_tracking() -> bool:
    """Whether there can be anything in MLflow yet."""
    return bool(os.environ.get("MLFLOW_TRACKING_URI")) or (home() / _DATABASE).exists()


@contextmanager
def exclusive(name: str) -> Iterator[None]:
    """Keep out other raycap processes that share this home. A killed holder frees the lock."""
    lock = FileLock(home() / "locks" / f"{name}.lock")
    try:
        lock.acquire(timeout=2)
    except Timeout:
        log.info("Waiting for another raycap process that is doing the same work.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
