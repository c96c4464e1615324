"""Images' identities, without reading again those that have not changed."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

from raycap.pipelines import containers, storage
from raycap.pipelines.data.embedded import is_row
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.data.tables import reading_parquet
from raycap.pipelines.data.threads import in_threads
from raycap.pipelines.fingerprint import digest
from raycap.pipelines.storage import File

_SMALL = 2**15  # bytes


class Identified(NamedTuple):
    """The first fields of an `Example`."""

    image: str
    digest: str
    size: int
    modified: int | None


def identify(files: Sequence[File], earlier: Iterable[Example]) -> list[Identified]:
    known = {(example.image, example.size, example.modified): example.digest for example in earlier}
    times = [file.modified if file.settled else None for file in files]  # before they are read
    unread = [file for file in files if file not in known]
    stat = cache(storage.stat)

    def read(file: File) -> str:
        with reading_parquet(file.address) if is_row(file) else nullcontext():
            return digest(containers.read(file.address, stat))

    digests = in_threads("Reading images", read, unread, _threads(unread))
    known.update(zip(unread, digests, strict=True))
    return [
        Identified(file.address, known[file], file.size, time)
        for file, time in zip(files, times, strict=True)
    ]


def _threads(files: Sequence[File]) -> int:
    if any(map(is_row, files)):  # a table's rows are quick only in order
        return 1
    # Small files on disk are read and hashed sooner than threads can hand over the interpreter.
    small = sum(file.size for file in files) < _SMALL * len(files)
    return 1 if small and all(storage.is_local(file.address) for file in files) else 16
