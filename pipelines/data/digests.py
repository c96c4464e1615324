"""Images' identities, without reading again those that have not changed."""

import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from raycap.pipelines import containers
from raycap.pipelines.data.embedded import is_row
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.data.tables import reading_parquet
from raycap.pipelines.data.threads import in_threads
from raycap.pipelines.fingerprint import digest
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
    unread = [file for file in files if file not in known]
    threads = 1 if any(map(is_row, unread)) else 16  # a table's rows are quick only in order
    known.update(zip(unread, in_threads("Reading images", _digest, unread, threads), strict=True))
    return [
        Identified(
            address, known[address, size, modified], size, modified if modified < settled else None
        )
        for address, size, modified in files
    ]


def _digest(file: File) -> str:
    with reading_parquet(file.address) if is_row(file) else nullcontext():
        return digest(containers.read(file.address))
