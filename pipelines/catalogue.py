"""From what a user calls a model to its bundle."""

import logging
from pathlib import Path
from typing import NamedTuple

from raycap.models.bundle import Bundle
from raycap.models.errors import RaycapError
from raycap.pipelines import settings

log = logging.getLogger(__name__)


class Model(NamedTuple):
    name: str  # a version's address, never an alias, or a bundle's folder
    bundle: Bundle


def load_model(
    model: str | None = None, model_name: str = settings.MODEL_NAME, beam: int | None = None
) -> Model:
    """models:/NAME@ALIAS, models:/NAME/VERSION or a folder. By default, `model_name`'s champion."""
    model = model or f"models:/{model_name}@champion"
    if not model.startswith("models:"):
        return Model(model, Bundle.load(Path(model).expanduser().absolute()).with_beam(beam))
    from raycap.pipelines import registry  # importing MLflow takes seconds that a folder can skip

    version = registry.resolve(model)
    if str(version) != model:
        log.info("Using %s, which is %s.", model, version)
    return Model(str(version), version.bundle().with_beam(beam))


def export(bundle: Bundle, folder: Path) -> None:
    """Write a bundle that holds its encoder too, and so needs no registry and no network."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise RaycapError(f"{folder} already exists. Name a new or empty folder.")
    bundle.save(folder, with_encoder=True)
