"""What goes to a cluster with the work: this very raycap, and settings that hold no secret."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from raycap.pipelines import settings

STORAGE, TRACKING = "RAYCAP_STORAGE", "MLFLOW_TRACKING_URI"
SERVERS = TRACKING, "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "MLFLOW_S3_ENDPOINT_URL"
VARIABLES = STORAGE, *SERVERS, "RAYCAP_PATIENCE", "AWS_REGION", "AWS_DEFAULT_REGION"
_PACKAGES = "models", "pipelines", "serve", "jobs"
_SQLITE = "sqlite:///"


def settings_to_pass() -> dict[str, str]:
    """Whoever can list a cluster's jobs can read these, so an address with a password stays."""
    values = {name: os.environ.get(name, "") for name in VARIABLES}
    values |= {STORAGE: settings.stored(), TRACKING: settings.tracking_uri()}
    if (database := sqlite_file(values[TRACKING])) is not None:
        values[TRACKING] = f"{_SQLITE}{database}"
    return {name: value for name, value in values.items() if value and not _is_secret(value)}


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)).absolute() if uri.startswith(_SQLITE) else None


def _is_secret(value: str) -> bool:
    if "://" not in value or value.startswith(("s3://", _SQLITE)):
        return False
    return "@" in value or bool(urlsplit(value).query)


@contextmanager
def runtime_env(variables: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """For Ray to upload inside the block. A checkout and a wheel give the same package."""
    with tempfile.TemporaryDirectory() as scratch:
        package, ignore = Path(scratch, "raycap"), shutil.ignore_patterns("__pycache__", ".*")
        for name in _PACKAGES:
            shutil.copytree(str(files(f"raycap.{name}")), package / name, ignore=ignore)
        # As a namespace it would be mixed with any other raycap that the nodes have.
        (package / "__init__.py").touch()
        yield {"py_modules": [str(package)], "env_vars": dict(variables)}
