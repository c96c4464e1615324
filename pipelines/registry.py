"""Trained models as versions in MLflow's registry."""

import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from raycap.models.bundle import Bundle
from raycap.models.errors import RaycapError
from raycap.pipelines import pyfunc, settings
from raycap.pipelines.fingerprint import fingerprint
from raycap.pipelines.settings import tracking_uri
from raycap.pipelines.tracking import Run, client

FORMAT = 1  # of a version's tags and artifacts
CHAMPION = "champion"
_FORMAT_TAG = "raycap.format"
_URI = re.compile(rf"models:/(?P<name>{settings.NAME})(?:@(?P<alias>[\w-]+)|/(?P<number>[0-9]+))")


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    run: Run = field(compare=False)
    source: str = field(compare=False)
    tags: Mapping[str, str] = field(compare=False)

    @classmethod
    def of(cls, entry: ModelVersion) -> Self:
        return cls(
            entry.name, int(entry.version), Run(str(entry.run_id)), str(entry.source), entry.tags
        )

    def __str__(self) -> str:
        return f"models:/{self.name}/{self.number}"

    def set_tag(self, key: str, value: object) -> None:
        client().set_model_version_tag(self.name, str(self.number), key, str(value))

    def bundle(self) -> Bundle:
        """A version never changes, so it is downloaded once."""
        if self.tags.get(_FORMAT_TAG) != str(FORMAT):
            raise RaycapError(f"{self} was not registered by this raycap or an earlier one.")
        cache = settings.home() / "cache"
        folder = cache / fingerprint(self.source)
        with settings.exclusive(folder.name):
            if not folder.exists():
                cache.mkdir(exist_ok=True)
                with tempfile.TemporaryDirectory(dir=cache) as scratch:
                    uri = f"{self.source}/{pyfunc.BUNDLE}"
                    copy = download_artifacts(uri, dst_path=scratch, tracking_uri=tracking_uri())
                    Path(copy).rename(folder)
        return Bundle.load(folder)


def check_name(name: str) -> None:
    """Names go into addresses, paths and MLflow's filters, so they are kept plain."""
    if not re.fullmatch(settings.NAME, name):
        raise RaycapError(f"{name!r} can't name a model. Use letters, digits, '-', '_' and '.'.")


def registered_model(name: str) -> RegisteredModel | None:
    check_name(name)
    return next(iter(client().search_registered_models(f"name = '{name}'")), None)


def list_versions(name: str) -> list[Version]:
    check_name(name)
    entries = client().search_model_versions(f"name = '{name}'")
    return sorted(map(Version.of, entries), key=lambda version: version.number)


def find_version(name: str, key: str) -> Version | None:
    return next((v for v in list_versions(name) if v.tags.get("key") == key), None)


def aliased(name: str, alias: str) -> Version | None:
    if registered_model(name) is None:
        return None
    number = client().get_registered_model(name).aliases.get(alias)
    return Version.of(client().get_model_version(name, number)) if number else None


def champion(name: str) -> Version | None:
    return aliased(name, CHAMPION)


def resolve(uri: str) -> Version:
    """The version that models:/NAME@ALIAS or models:/NAME/NUMBER means just now."""
    if not (match := _URI.fullmatch(uri)):
        raise RaycapError(f"{uri} is no model's address. Use models:/NAME@ALIAS or models:/NAME/3.")
    name, alias, number = match.groups()
    if alias:
        version = aliased(name, alias)
    else:
        version = next((v for v in list_versions(name) if v.number == int(number)), None)
    if version is None:
        raise RaycapError(
            f"There is no {uri}. `raycap models` lists models, and `raycap run DATA` trains one."
        )
    return version


def register(name: str, bundle: Bundle, run: Run, key: str, recipe: str) -> Version:
    with tempfile.TemporaryDirectory() as scratch:
        pyfunc.save_model(bundle, Path(scratch, "model"))
        client().log_artifacts(run.id, f"{scratch}/model", "model")
    if registered_model(name) is None:
        with suppress(MlflowException):  # another job got there first; any other fault recurs below
            client().create_registered_model(name)
    source = f"{client().get_run(run.id).info.artifact_uri}/model"
    tags = {_FORMAT_TAG: FORMAT, "key": key, "recipe": recipe}
    return Version.of(client().create_model_version(name, source, run.id, tags))


def overview(name: str | None = None) -> list[dict[str, object]]:
    """A row for each version. Two scores are comparable only if their `data` is the same."""
    rows: list[dict[str, object]] = []
    for own in [name] if name else _names():
        versions = list_versions(own)
        aliases = client().get_registered_model(own).aliases if versions else {}
        for version in versions:
            run = client().get_run(version.run.id).data
            rows.append(
                {
                    "model": str(version),
                    "alias": " ".join(a for a, n in aliases.items() if int(n) == version.number),
                    "recipe": version.tags.get("recipe"),
                    "val_cider": run.metrics.get("best_val_cider"),
                    "data": run.params.get("data_fingerprint"),
                }
            )
    return rows


def _names() -> list[str]:
    """raycap's own, in a registry that may hold other people's models."""
    entries = client().search_model_versions(f"tags.`{_FORMAT_TAG}` LIKE '%'")
    return sorted({entry.name for entry in entries})
