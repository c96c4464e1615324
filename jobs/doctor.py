"""Tries each part that raycap relies on, and says how to mend those that don't work."""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Literal, NamedTuple

import ray
import torch
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from raycap.models import text
from raycap.models.encoders import ENCODERS
from raycap.models.errors import RaycapError
from raycap.models.hardware import Hardware
from raycap.models.hub import HubFile
from raycap.pipelines import cluster, reach, settings, shipping, storage, tracking
from raycap.pipelines.weights import address_of


class Finding(NamedTuple):
    part: str
    state: Literal["ok", "warning", "failed"]  # with a warning, raycap works but does less
    detail: str


class _Lacking(RaycapError):
    """Something that raycap can do without."""


def examine() -> Iterator[Finding]:
    with ExitStack() as connected:
        yield _finding("Ray", partial(_ray, connected))
        yield _finding("Storage", _storage)
        yield _finding("MLflow", _mlflow)
        yield _finding("GPU", _gpu)
    weights = {name: encoder.weights for name, encoder in ENCODERS.items()}
    for name, file in (weights | {"the text tower": text.WEIGHTS}).items():
        yield _finding("Weights", partial(_weights, name, file))
    yield _finding("Java", _java)


def _finding(part: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(part, "ok", check())
    except (RaycapError, OSError) as error:
        state: Literal["warning", "failed"] = "warning" if type(error) is _Lacking else "failed"
        return Finding(part, state, " ".join(str(error).split()))


def _ray(connected: ExitStack) -> str:
    connected.enter_context(cluster.connect())
    cpus = cluster.node_cpus()
    return f"Ray {ray.__version__} has {sum(cpus)} CPUs on {len(cpus)} node(s)."


def _storage() -> str:
    """From every node too, since each has keys of its own."""
    root = settings.stored()
    if fault := reach.storage_fault(root):
        raise RaycapError(f"Can't use {root} ({fault}). {_storage_remedy(root)}")
    faults = reach.on_every_node(lambda: reach.storage_fault(root)) if ray.is_initialized() else []
    if fault := next(filter(None, faults), None):
        raise RaycapError(f"A Ray node can't use {root} ({fault}). {_storage_remedy(root)}")
    return f"{root} can be written and read."


def _storage_remedy(root: str) -> str:
    if "://" in root:
        return "Check that the bucket exists, and AWS_ENDPOINT_URL and the other AWS_* variables."
    return "Set RAYCAP_STORAGE to a folder that you may write to."


def _mlflow() -> str:
    uri = shipping.settings_to_pass().get(shipping.TRACKING, shipping.TRACKING)  # no password
    try:
        tracking.client().search_registered_models(max_results=1)
    except (MlflowException, SQLAlchemyError, ImportError) as error:
        raise RaycapError(
            f"Can't read the registry at {uri} ({type(error).__name__}). Check the address, and "
            "for a server MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and _PASSWORD."
        ) from error
    return f"The registry at {uri} answers."


def _gpu() -> str:
    if ray.is_initialized() and cluster.gpus():
        return f"Ray has {cluster.gpus()} GPU(s)."
    if shutil.which("nvidia-smi") and not torch.cuda.is_available():
        raise _Lacking("torch can't use this machine's GPU. Install the build for its driver.")
    return f"Ray has none, so CPUs do the work, in {Hardware.detect().precisions}."


def _weights(name: str, file: HubFile) -> str:
    if path := file.cached():
        file.checked(path)
        return f"{name}: in the hub's cache."
    stored = address_of(file.sha256)
    if storage.is_file(stored):
        return f"{name}: in storage."
    try:
        file.check_on_hub()
    except RaycapError:
        raise _Lacking(
            f"{name}: the hub can't be reached. Copy {file.name} of {file.hub_id} to {stored}."
        ) from None
    return f"{name}: will be downloaded when first used."


def _java() -> str:
    java = shutil.which("java")
    if not java or subprocess.run([java, "-version"], capture_output=True).returncode:
        raise _Lacking("METEOR needs Java. Install it, as with `apt install default-jre-headless`.")
    return f"{java} runs."
