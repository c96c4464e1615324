"""Images' identities, without reading again those that have not changed."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from raycap.pipelines import storage
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.fingerprint import digest
from raycap.pipelines.progress import progress
from raycap.pipelines.storage import File

# S3 keeps times to the second, so a file this fresh could change again and look the same.
_SETTLED_NS = 2 * 10**9


class Identified(NamedTuple):
    """The first fields of an `Example`."""

    image: str
    digest: str
    size: int
    modified: int | None


def identify(files: Sequence[File], earlier: Iterable[Example]) -> list[Identified]:
    known = {(example.image, example.size, example.modified): example.digest for example in earlier}
    settled = time.time_ns() - _SETTLED_NS
    with progress("Reading images", len(files)) as advance, ThreadPoolExecutor(16) as pool:

        def one(file: File) -> Identified:
            advance(1)
            identity = known.get(file) or digest(storage.read(file.address))
            modified = file.modified if file.modified < settled else None
            return Identified(file.address, identity, file.size, modified)

        return list(pool.map(one, files))
