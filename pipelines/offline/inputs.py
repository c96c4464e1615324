"""What a user points a job at, as a stream of images."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import Any

import pyarrow as pa
from fsspec.utils import glob_translate

from raycap.models.errors import RaycapError
from raycap.models.images import SUFFIXES
from raycap.pipelines import containers, storage
from raycap.pipelines.data import tables
from raycap.pipelines.entries import Entry
from raycap.pipelines.fingerprint import digest
from raycap.pipelines.storage import File

ABSENT = "absent"  # the stamp of an address that holds nothing
_GLOB = re.compile(r"(?P<folder>[^*?\[]*)/(?P<pattern>[^/]*[*?\[].*)", re.DOTALL)
_LOOKUPS = 1000  # of listed addresses at a time. If none of the first exists, the list is wrong


class Inputs:
    """Files, folders, globs, lists of addresses, Parquet with images in it, and tar shards."""

    def __init__(
        self, given: Sequence[str], image_column: str | None = None, keep: Sequence[str] = ()
    ) -> None:
        self.addresses = list(dict.fromkeys(map(storage.absolute, given)))
        self.column, self.keep = tables.IMAGE.named(image_column), list(dict.fromkeys(keep))
        self.types: list[pa.DataType] = []  # of the kept columns, once an entry has come
        for address in self.addresses:  # now, and not after a night's work on the others
            if next(_files(address), None) is None:
                raise _no_images(address)

    def __iter__(self) -> Iterator[Entry]:
        for address in self.addresses:
            yield from self.at(address)

    def at(self, address: str) -> Iterator[Entry]:
        entry = None
        for file in _files(address):
            for entry in self.in_file(file, storage.suffix(address) == storage.suffix(file.name)):
                yield entry
        if entry is None:
            raise _no_images(address)

    def in_file(self, file: File, meant: bool) -> Iterable[Entry]:
        """Unless it is `meant`, by its name or its extension, a file counts only if it has images
        in it: img2dataset puts a table of web addresses beside each shard."""
        suffix = storage.suffix(file.address)
        if suffix == ".tar":
            return self._shard(file)
        if suffix == ".parquet":
            return self._parquet(file, meant)
        if suffix in tables.SUFFIXES:
            return self._list(file.address) if meant else ()
        if suffix not in SUFFIXES and not (meant and (suffix or file.address in self.addresses)):
            return ()
        if self.keep:
            raise RaycapError(f"{file.address} has no columns to --keep. Give a table or a shard.")
        return [file_entry(file)]

    def _shard(self, file: File) -> Iterator[Entry]:
        samples, damage = containers.read_shard(file)
        self._check_types(file.address, [pa.string()] * len(self.keep))
        fields = [_fields(sample) if self.keep else {} for sample in samples]
        for name in self.keep if samples else ():
            if not any(name in own for own in fields):
                raise _no_column(file.address, name, fields[0])
        for (member, span, _), own in zip(samples, fields, strict=True):
            kept = tuple(_text(own.get(name)) for name in self.keep)
            address = file.address + containers.INSIDE + member
            yield Entry(address, span[1], _stamp(file), kept, span=span)
        if damage:
            yield Entry(file.address, 0, _stamp(file), (None,) * len(self.keep), damage)

    def _parquet(self, file: File, meant: bool) -> Iterator[Entry]:
        try:
            schema = containers.read_schema(file.address)
        except pa.ArrowInvalid:
            if meant and file.address in self.addresses:
                raise RaycapError(f"{file.address} is not a whole Parquet file.") from None
            damage = "the file is not a whole Parquet file"
            yield Entry(file.address, 0, _stamp(file), (None,) * len(self.keep), damage)
            return
        holders = containers.image_columns(schema)
        named = self.column.candidates(holders) or ([] if self.column.given else holders)
        if not named:
            yield from self._list(file.address) if meant else ()
            return
        if len(named) > 1:
            raise RaycapError(f"{file.address} has images in {named}. Choose an --image-column.")
        names = self._kept_names(file.address, schema.names)
        address = containers.row_addresses(file.address, named[0])
        for row, kept in enumerate(containers.read_columns(file.address, names)):
            yield Entry(address(row), 0, _stamp(file), kept)

    def _list(self, address: str) -> Iterator[Entry]:
        table = tables.open_table(address, [self.column])
        rows = table.rows([table.found["image"], *self._kept_names(address, table.names)])
        typed, any_found = storage.suffix(address) == ".parquet", False
        folder = posixpath.dirname(address)

        def look_up(row: tuple[int, Sequence[Any]]) -> Entry:
            number, (image, *values) = row
            kept = tuple(values if typed else map(_text, values))
            if not (image := str(image or "").strip()):
                return Entry(f"{address}, {table.unit} {number}", 0, ABSENT, kept, "no address")
            if "://" in image and storage.is_local(image):
                return Entry(image, 0, ABSENT, kept, "the address is neither a path nor on S3")
            if storage.is_local(image):
                image = image.replace("\\", "/")
                near = not image.startswith(("/", "~"))
                image = storage.absolute(storage.join(folder, image) if near else image)
            if file := storage.stat(image):
                return file_entry(file, kept)
            return Entry(image, 0, ABSENT, kept, "there is no such file")

        with ThreadPoolExecutor(64) as threads:
            for run in batched(rows, _LOOKUPS, strict=False):
                remote = not (storage.is_local(address) and storage.is_local(str(run[0][1][0])))
                entries = list((threads.map if remote else map)(look_up, run))
                if not (any_found := any_found or any(e.stamp != ABSENT for e in entries)):
                    raise RaycapError(
                        f"None of the first {len(run):,} images in {address} can be found, such "
                        f"as {entries[0].image}: {entries[0].error}. Check its --image-column."
                    )
                yield from entries

    def _kept_names(self, address: str, names: Sequence[str]) -> list[str]:
        found = []
        for name in self.keep:
            if not (matches := self.column.named(name).candidates(names)):
                raise _no_column(address, name, names)
            found.append(matches[0])
        schema = containers.read_schema(address) if storage.suffix(address) == ".parquet" else None
        self._check_types(address, [schema.field(n).type if schema else pa.string() for n in found])
        return found

    def _check_types(self, address: str, types: list[pa.DataType]) -> None:
        for name, before, now in zip(self.keep, self.types or types, types, strict=True):
            if before != now:
                raise RaycapError(
                    f"{name} is {now} in {address}, but {before} in an earlier input. Give each "
                    "its own job."
                )
        self.types = types


def file_entry(file: File, kept: tuple[Any, ...] = ()) -> Entry:
    address = file.address.encode(errors="surrogateescape").decode(errors="backslashreplace")
    error = None if address == file.address else "the file's name is not UTF-8"
    return Entry(address, file.size, _stamp(file, kept), kept, error)


def _files(address: str) -> Iterator[File]:
    """A name that exists is taken as it stands, whatever characters are in it."""
    if file := storage.stat(address):
        yield file
        return
    for file in storage.scan(address):
        yield file
    if file is None and (glob := _GLOB.fullmatch(address)):
        folder = glob["folder"]
        pattern = re.compile(glob_translate(glob["pattern"]))
        files = storage.scan(folder or "/", recursive=bool(re.search(r"/|\*\*", glob["pattern"])))
        yield from (file for file in files if pattern.match(file.address[len(folder) + 1 :]))


def _stamp(file: File, kept: tuple[Any, ...] = ()) -> str | None:
    own = f"-{digest(repr(kept).encode())[:16]}" if kept else ""
    return f"{file.size}-{file.modified}{own}" if file.settled else None


def _fields(sample: containers.Sample) -> dict[str, Any]:
    try:
        record = dict(json.loads(sample.sidecars.get("json", "{}")))
    except ValueError, TypeError:  # it is still there as text, under "json"
        record = {}
    return {"key": posixpath.splitext(sample.member)[0], **sample.sidecars, **record}


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _no_images(address: str) -> RaycapError:
    return RaycapError(f"There are no images at {address}. Check the address.")


def _no_column(address: str, name: str, names: Iterable[str]) -> RaycapError:
    return RaycapError(f"{address} has no {name!r} to --keep. It has {', '.join(names)[:200]}.")
