"""Pretrained weights from the model hub, known by their checksum."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from raycap.models.errors import RaycapError

# In seconds. Users of a proxy set the hub's timeout to years, and its client overflows at 25 days.
_LONGEST_WAIT = 86_400


class Mirror(Protocol):
    """Where machines that work together find weights, so that only one needs the hub."""

    def get(self, sha256: str) -> Path | None: ...

    def lacks(self, sha256: str) -> bool: ...

    def put(self, sha256: str, path: Path) -> None: ...


@dataclass(frozen=True)
class HubFile:
    mirror: ClassVar[Mirror | None] = None

    hub_id: str
    sha256: str
    name: str = "model.safetensors"

    def fetch(self, copy: Path | None = None) -> Path:
        """Get the file here, and put it where workers on other machines will find it."""
        path = self._locate(copy)
        if self.mirror and self.mirror.lacks(self.sha256):
            self.mirror.put(self.sha256, self.checked(path))
        return path

    def cached(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(self.hub_id, self.name)
        return Path(path) if isinstance(path, str) else None

    def _locate(self, copy: Path | None) -> Path:
        if copy and copy.exists():  # a worker may be on another machine than the bundle
            return copy
        return self.cached() or (self.mirror and self.mirror.get(self.sha256)) or self._download()

    def _download(self) -> Path:
        from huggingface_hub import hf_hub_download

        with self._asking_the_hub():
            return Path(hf_hub_download(self.hub_id, self.name))

    def check_on_hub(self) -> None:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        with self._asking_the_hub() as timeout:
            get_hf_file_metadata(hf_hub_url(self.hub_id, self.name), timeout=timeout)

    @contextmanager
    def _asking_the_hub(self) -> Iterator[float]:
        from huggingface_hub import constants
        from huggingface_hub.utils import httpx

        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
        try:
            yield constants.HF_HUB_ETAG_TIMEOUT
        except (OSError, httpx.HTTPError) as error:
            raise RaycapError(
                f"Can't download {self.hub_id} from the model hub ({type(error).__name__}). "
                "Check the network, or point HF_HOME at a cache that holds it."
            ) from error

    def checked(self, copy: Path | None = None) -> Path:
        """The path of `copy`, or else of the hub's file, once it is known to be these weights."""
        path = self._locate(copy)
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self.sha256:
                raise RaycapError(
                    f"{path} does not hold the weights of {self.hub_id}: its checksum differs. "
                    "Delete it, and they will be downloaded again."
                )
        return path
