"""From what a user calls a model to its bundle."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from raycap.models.bundle import STARTER, Bundle
from raycap.models.errors import RaycapError
from raycap.pipelines import settings
from raycap.pipelines.fingerprint import digest

log = logging.getLogger(__name__)


class Model(NamedTuple):
    name: str  # a version's address, never an alias; a bundle's folder; or "starter"
    bundle: Bundle

    @property
    def digest(self) -> str:
        """Of its weights, since a folder's name may come to mean others."""
        parts = self.bundle.decoder, self.bundle.head
        weights = (tensor for part in parts for tensor in part.state_dict().values())
        return digest(b"".join(tensor.numpy().tobytes() for tensor in weights))


def load_model(
    model: str | None = None, model_name: str = settings.MODEL_NAME, **decoding: Any
) -> Model:
    """models:/NAME@ALIAS, models:/NAME/VERSION, a bundle's folder or "starter". By default, the
    champion. `decoding` overrides the model's own `Decoding`."""
    model = model or _default(model_name)
    if model.startswith("models:"):
        from raycap.pipelines import registry  # importing MLflow takes seconds that others can skip

        version = registry.resolve(model)
        if str(version) != model:
            log.info("Using %s, which is %s.", model, version)
        model, bundle = str(version), version.bundle()
    else:
        bundle = Bundle.load(STARTER if model == "starter" else Path(model).expanduser().absolute())
    return Model(model, bundle.decoded_with(**decoding))


def follows_alias(model: str | None) -> bool:
    """Whether it can come to mean another version."""
    return not model or (model.startswith("models:") and "@" in model)


def current_version(model: str | None, model_name: str = settings.MODEL_NAME) -> str | None:
    """What an alias means just now. None if no model is named and there is no champion."""
    if not model and not _has_champion(model_name):
        return None
    from raycap.pipelines import registry

    return str(registry.resolve(model or f"models:/{model_name}@champion"))


def _default(model_name: str) -> str:
    # Whoever names a model means that one, so its absence is an error.
    if model_name != settings.MODEL_NAME or _has_champion(model_name):
        return f"models:/{model_name}@champion"
    log.info("Using the starter model, as there is no champion yet.")
    return "starter"


def _has_champion(model_name: str) -> bool:
    if not settings.has_tracking():
        return False
    from raycap.pipelines import registry

    return registry.champion(model_name) is not None


def export(bundle: Bundle, folder: Path, with_encoder: bool = True) -> None:
    """With its encoder, a bundle needs no registry and no network."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise RaycapError(f"{folder} already exists. Name a new or empty folder.")
    bundle.save(folder, with_encoder)
