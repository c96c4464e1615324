"""Images inside other files, at `shard.tar::member.jpg` and `table.parquet::ROW`."""

import io
import json
import re
import tarfile
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import accumulate, repeat
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from raycap.models.images import SUFFIXES
from raycap.pipelines import settings, storage
from raycap.pipelines.fingerprint import fingerprint
from raycap.pipelines.storage import File, Span

INSIDE = "::"
_ADDRESS = re.compile(rf"(.*?\.(?:tar|parquet)){INSIDE}(.+)", re.IGNORECASE | re.DOTALL)
_SIDECARS = ("txt", "json", "cls")
_MOST_SIDECAR_BYTES = 2**20


def split(address: str) -> tuple[str, str | None]:
    """The file, and the place in it if it is a container."""
    match = _ADDRESS.fullmatch(address) if INSIDE in address else None
    return (match[1], match[2]) if match else (address, None)


def read(address: str, stat: Callable[[str], File | None] = storage.stat) -> bytes:
    """Any image's bytes. Rows of Parquet are quickest in order."""
    container, place = split(address)
    if place is None:
        return storage.read(address)
    file = stat(container)
    if file and storage.suffix(container) == ".tar":
        if span := _spans(file).get(place):
            return storage.read(container, span)
    elif file:
        row, _, column = place.partition("/")
        if row.isdecimal() and int(row) < len(images := parquet_images(file, column)):
            return images.read(int(row))
    raise FileNotFoundError(f"There is no image {address}")


class Sample(NamedTuple):
    member: str
    span: Span
    sidecars: dict[str, str]  # the text of its .txt, .json and .cls, by those names


class Shard(NamedTuple):
    samples: list[Sample]
    damage: str | None  # why there may be more


def read_shard(file: File) -> Shard:
    """A WebDataset shard's images. A tar has no index, so the one made here is kept."""
    kept = settings.stored("shards", "v1", f"{fingerprint(file)}.json")
    if storage.is_file(kept):
        samples, damage = json.loads(storage.read(kept))
        return Shard([Sample(name, (a, b), own) for name, (a, b), own in samples], damage)
    shard = _read_tar(file)
    if file.settled:
        storage.write(kept, json.dumps(shard).encode())
    return shard


def _read_tar(file: File) -> Shard:
    samples: dict[str, Sample] = {}
    sidecars: dict[str, dict[str, str]] = {}
    damage = None
    with io.BufferedReader(storage.open_file(file.address), 2**23) as stream:
        try:
            with tarfile.open(fileobj=stream, mode="r:", errors="backslashreplace") as tar:
                for member in tar:
                    name = member.name.removeprefix("./")
                    if not member.isfile() or storage.is_hidden(name):
                        continue
                    key, _, kind = name.rpartition(".")
                    own = sidecars.setdefault(key, {})
                    if f".{kind.lower()}" in SUFFIXES:
                        samples[name] = Sample(name, (member.offset_data, member.size), own)
                    elif kind.lower() in _SIDECARS and member.size <= _MOST_SIDECAR_BYTES:
                        stream.seek(member.offset_data)
                        own[kind.lower()] = stream.read(member.size).decode("utf-8-sig", "replace")
                stream.seek(tar.offset)
                if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError("it ends early")  # which tarfile passes over
        except tarfile.TarError as error:
            damage = f"the file is not a whole, uncompressed tar: {error}"
    return Shard(list(samples.values()), damage)


@lru_cache(64)
def _spans(file: File) -> dict[str, Span]:
    return {sample.member: sample.span for sample in read_shard(file).samples}


def image_columns(schema: pa.Schema) -> list[str]:
    """Those of bytes, bare or as Hugging Face keeps them: in a struct, beside a path."""

    def holds_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind) and "bytes" in kind.names:
            kind = kind["bytes"].type
        return kind in (pa.binary(), pa.large_binary(), pa.binary_view())

    return [field.name for field in schema if holds_bytes(field.type)]


class ParquetImages:
    """A column of images. It goes on from the row read last, and holds only a few in memory."""

    def __init__(self, address: str, column: str) -> None:
        self.file = pq.ParquetFile(storage.open_file(address), buffer_size=2**23, pre_buffer=False)
        groups = map(self.file.metadata.row_group, range(self.file.num_row_groups))
        self._starts = [0, *accumulate(group.num_rows for group in groups)]
        self._column, self._lock = column, threading.Lock()
        self._ahead: Iterator[pa.Scalar] = iter(())
        self._rows = range(0)  # that are ahead

    def __len__(self) -> int:
        return self._starts[-1]

    def read(self, row: int) -> bytes:
        with self._lock:
            rows, self._rows = self._rows, range(0)  # after a failure, start afresh
            if row not in rows:
                group = bisect_right(self._starts, row) - 1
                batches = self.file.iter_batches(16, [group], [self._column], use_threads=False)
                self._ahead = (cell for batch in batches for cell in batch[0])
                rows = range(*self._starts[group : group + 2])
            for _ in range(rows.start, row):
                next(self._ahead)
            value, self._rows = next(self._ahead).as_py(), range(row + 1, rows.stop)
        return (value["bytes"] if isinstance(value, dict) else value) or b""


def row_addresses(address: str, column: str) -> Callable[[int], str]:
    """By row, from 0. They name the column only where there are several to choose from."""
    ending = f"/{column}" if len(image_columns(read_schema(address))) > 1 else ""
    return lambda row: f"{address}{INSIDE}{row}{ending}"


@lru_cache(4)
def parquet_images(file: File, column: str) -> ParquetImages:
    return ParquetImages(file.address, column or image_columns(read_schema(file.address))[0])


def read_schema(address: str) -> pa.Schema:
    with storage.open_file(address) as stream:
        return pq.read_schema(stream)


def read_columns(address: str, names: list[str]) -> Iterator[tuple[Any, ...]]:
    """Every row of a Parquet file, if only as an empty tuple."""
    with storage.open_file(address) as stream:
        file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        if not names:
            yield from repeat((), file.metadata.num_rows)
            return
        for batch in file.iter_batches(4096, columns=list(dict.fromkeys(names))):
            yield from zip(*(batch[name].to_pylist() for name in names), strict=True)
