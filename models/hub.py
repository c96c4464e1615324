"""Pretrained weights from the model hub, known by their checksum."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from raycap.models.errors import RaycapError


@dataclass(frozen=True)
class HubFile:
    hub_id: str
    sha256: str
    name: str = "model.safetensors"

    def fetch(self) -> Path:
        """Its place in the hub's cache. The hub is only called if it isn't there."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(self.hub_id, self.name), str):
            return Path(cached)
        try:
            return Path(hf_hub_download(self.hub_id, self.name))
        except OSError as error:
            raise RaycapError(
                f"Can't download {self.hub_id} from the model hub ({type(error).__name__}). "
                "Check the network, or point HF_HOME at a cache that holds it."
            ) from error

    def checked(self, copy: Path | None = None) -> Path:
        """The path of `copy`, or else of the hub's file, once it is known to be these weights."""
        path = copy or self.fetch()
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self.sha256:
                raise RaycapError(
                    f"{path} does not hold the weights of {self.hub_id}: its checksum differs. "
                    "Delete it, and they will be downloaded again."
                )
        return path
