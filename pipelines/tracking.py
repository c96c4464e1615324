"""MLflow: the user's own at MLFLOW_TRACKING_URI, or SQLite in raycap's home."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Self
from urllib.parse import urlsplit

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from raycap.models.errors import RaycapError
from raycap.pipelines import settings
from raycap.pipelines.settings import tracking_uri


def client() -> MlflowClient:
    return _client(tracking_uri())


@cache
def _client(uri: str) -> MlflowClient:
    if uri.startswith("http"):
        _check_server(uri)
    with settings.exclusive("mlflow"):  # two processes that create one database both crash
        return MlflowClient(uri, uri)


def _check_server(uri: str) -> None:
    """The client retries for minutes, which rides out a restart but hides a wrong address."""
    try:
        http_request(get_default_host_creds(uri), "/health", "GET", max_retries=2, timeout=30)
    except MlflowException as error:
        raise RaycapError(
            f"Can't reach MLflow at {urlsplit(uri).netloc.rpartition('@')[2]}. Check "
            "MLFLOW_TRACKING_URI, or unset it to keep runs on this machine."
        ) from error


def _experiment_id(name: str) -> str:
    if experiment := client().get_experiment_by_name(name):
        return str(experiment.experiment_id)
    # A server chooses where artifacts go. A bare database would use the working folder.
    served = tracking_uri().startswith(("http", "databricks"))
    try:
        return client().create_experiment(name, None if served else settings.stored("mlflow", name))
    except MlflowException:
        if experiment := client().get_experiment_by_name(name):  # another job got there first
            return str(experiment.experiment_id)
        raise


@dataclass(frozen=True)
class Run:
    """An MLflow run. Everything here is safe to repeat, as a resumed job does."""

    id: str

    @classmethod
    def find_or_create(cls, experiment: str, name: str, key: str) -> Self:
        experiment_id = _experiment_id(experiment)
        found = client().search_runs([experiment_id], f"tags.key = '{key}'", max_results=1)
        run = found[0] if found else client().create_run(experiment_id, None, {"key": key}, name)
        return cls(run.info.run_id)

    @contextmanager
    def in_progress(self) -> Iterator[None]:
        client().update_run(self.id, "RUNNING")
        status = "FAILED"
        try:
            yield
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            client().set_terminated(self.id, status)

    def log_params(self, params: Mapping[str, object]) -> None:
        client().log_batch(self.id, params=[Param(key, str(v)) for key, v in params.items()])

    def set_tags(self, tags: Mapping[str, object]) -> None:
        client().log_batch(self.id, tags=[RunTag(key, str(v)) for key, v in tags.items()])

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        now = int(time.time() * 1000)
        new = [
            Metric(key, value, now, step)
            for key, value in metrics.items()
            if all(old.step != step for old in client().get_metric_history(self.id, key))
        ]
        client().log_batch(self.id, metrics=new)

    def log_text(self, text: str, path: str) -> None:
        client().log_text(self.id, text, path)

    def log_step(self, step: int, metrics: Mapping[str, float], samples: object) -> None:
        self.log_metrics(metrics, step)
        client().log_dict(self.id, {"samples": samples}, f"samples/epoch-{step:03}.json")
