"""Pretrained weights in raycap's storage, for the nodes of a cluster that have no copy.

Importing this package installs the mirror, so this module imports nothing slow.
"""

import logging
import os
import shutil
from pathlib import Path

log = logging.getLogger(__name__)


def address_of(sha256: str) -> str:
    from raycap.pipelines import settings

    return settings.stored("weights", f"{sha256}.safetensors")


class StoredWeights:
    def get(self, sha256: str) -> Path | None:
        from raycap.pipelines import settings, storage

        address = address_of(sha256)
        copy = settings.home() / "cache" / f"{sha256}.safetensors"
        with settings.exclusive(copy.name):  # a node's actors all start at once
            if not copy.exists() and storage.is_file(address):
                _copy(address, str(copy))
        return copy if copy.exists() else None

    def lacks(self, sha256: str) -> bool:
        """A private Ray's workers share this machine's copy."""
        from raycap.pipelines import storage

        return bool(os.environ.get("RAY_ADDRESS")) and not storage.is_file(address_of(sha256))

    def put(self, sha256: str, path: Path) -> None:
        log.info(f"Storing {path.stat().st_size / 1e6:.0f} MB of weights for the other nodes.")
        _copy(str(path), address_of(sha256))


def _copy(source: str, target: str) -> None:
    from raycap.pipelines import storage

    with storage.open_file(source) as original, storage.writing(target) as copy:
        shutil.copyfileobj(original, copy, 2**25)
