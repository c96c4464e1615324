"""An index in storage: two Lance tables, a copy of its model, and a file that publishes them.

Readers only open the tables' versions that this file names, and a writer replaces it last.
"""

import json
import posixpath
import re
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from raycap.models.bundle import Bundle
from raycap.models.errors import RaycapError
from raycap.pipelines import settings, storage
from raycap.pipelines.catalogue import Model

FORMAT = 1


class NoIndexError(RaycapError):
    """Nothing has been published under this name."""


@dataclass(frozen=True)
class Edition:
    """What readers see of an index, from one update to the next."""

    model: str
    model_digest: str
    versions: dict[str, int]  # of each table


@dataclass(frozen=True)
class Index:
    address: str

    @classmethod
    def named(cls, name: str) -> Self:
        """A name in raycap's storage, or anything with a slash as a folder or s3:// address."""
        if "/" in name:
            return cls(storage.absolute(name))
        if not re.fullmatch(settings.NAME, name):
            raise RaycapError(f"{name!r} can't name an index. Use letters, digits, '-' and '_'.")
        return cls(settings.stored("indexes", name))

    @property
    def tables(self) -> str:
        return storage.join(self.address, "tables")

    @property
    def pending(self) -> str:
        return storage.join(self.address, "pending")

    @property
    def _edition(self) -> str:
        return storage.join(self.address, "index.json")

    def edition(self) -> Edition | None:
        if not storage.is_file(self._edition):
            return None
        try:
            fields = json.loads(storage.read_latest(self._edition))
            if fields.pop("format") != FORMAT:
                raise RaycapError(f"{self.address} was made by a newer raycap. Upgrade raycap.")
            return Edition(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise RaycapError(
                f"{self._edition} is not a raycap index's. Choose another --index."
            ) from error

    def published(self) -> Edition:
        if (edition := self.edition()) is None:
            raise NoIndexError(f"There is no index at {self.address}. `raycap index` makes one.")
        return edition

    def publish(self, edition: Edition) -> None:
        """The model of the edition before is kept, as a reader may be loading it."""
        in_use = [self._model(own.model_digest) for own in (edition, self.edition()) if own]
        storage.write(self._edition, json.dumps({"format": FORMAT, **asdict(edition)}).encode())
        folders = {posixpath.dirname(file.address) for file in storage.scan(self._model())}
        for folder in folders.difference(in_use):
            storage.delete_folder(folder)

    def keep_model(self, model: Model) -> None:
        """Queries need the very model that made the vectors, whatever the registry does."""
        with tempfile.TemporaryDirectory() as folder:
            model.bundle.save(Path(folder))
            for file in Path(folder).iterdir():
                storage.write(self._model(model.digest, file.name), file.read_bytes())

    def model(self, edition: Edition) -> Model:
        with tempfile.TemporaryDirectory() as folder:
            for file in storage.list_files(self._model(edition.model_digest)):
                Path(folder, file.name).write_bytes(storage.read(file.address))
            return Model(edition.model, Bundle.load(Path(folder)))

    def _model(self, *parts: str) -> str:
        return storage.join(self.address, "models", *parts)
