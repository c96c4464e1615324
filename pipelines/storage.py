"""Files by address: an absolute path, or s3://bucket/key."""

import io
import os
import posixpath
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from raycap.models.errors import RaycapError
from raycap.pipelines import s3
from raycap.pipelines.patience import patiently

Span = tuple[int, int]  # of a file's bytes: where they start, and how many

_SECOND = 10**9
_SORTED = 10_000  # a larger folder on disk is listed in runs of this many


class File(NamedTuple):
    address: str
    size: int
    modified: int  # nanoseconds since 1970

    @property
    def name(self) -> str:
        return posixpath.basename(self.address)

    @property
    def settled(self) -> bool:
        """S3 keeps times to the second, so a fresher file could change again and look the same."""
        return abs(time.time_ns() - self.modified) > (
            2 * _SECOND if self.modified % _SECOND == 0 else _SECOND // 50
        )


def absolute(address: str | Path) -> str:
    text = str(address)
    if text.startswith(s3.SCHEME):
        return text.rstrip("/")
    if "://" in text:
        raise RaycapError(f"Can't open {text}. Give a local path or an s3:// address.")
    return Path(os.path.normpath(Path(text).expanduser().absolute())).as_posix()


def join(address: str, *parts: str) -> str:
    return posixpath.join(address, *parts)


def suffix(address: str) -> str:
    return posixpath.splitext(address)[1].lower()


def is_local(address: str) -> bool:
    return not address.startswith(s3.SCHEME)


def filesystem(address: str) -> tuple[fs.FileSystem, str]:
    if is_local(address):
        return fs.LocalFileSystem(), address
    return s3.filesystem(address), address.removeprefix(s3.SCHEME)


def stat(address: str) -> File | None:
    """None where there is a folder, or nothing."""
    system, path = filesystem(address)
    info = patiently(address, lambda: system.get_file_info(path))
    return File(address, info.size, info.mtime_ns) if info.is_file else None


def is_file(address: str) -> bool:
    return stat(address) is not None


def list_files(address: str, recursive: bool = True) -> list[File]:
    """The file itself, or all under a folder but the hidden ones, in order. Empty if absent."""
    return [file] if (file := stat(address)) else sorted(scan(address, recursive))


def scan(folder: str, recursive: bool = True) -> Iterator[File]:
    """A folder's files, but the hidden ones, as they are found."""
    with suppress(FileNotFoundError, NotADirectoryError):
        yield from (_scan_disk if is_local(folder) else _scan_s3)(folder, recursive)


def _scan_disk(folder: str, recursive: bool, above: tuple[str, ...] = ()) -> Iterator[File]:
    if (real := os.path.realpath(folder)) in above:  # links that go round in a circle
        return
    with os.scandir(folder) as entries:
        while run := sorted(islice(entries, _SORTED), key=lambda entry: entry.name):
            for entry in (entry for entry in run if not is_hidden(entry.name)):
                with suppress(FileNotFoundError):  # deleted just now
                    if entry.is_file():
                        status = entry.stat()
                        yield File(entry.path, status.st_size, status.st_mtime_ns)
                    elif recursive and entry.is_dir():
                        yield from _scan_disk(entry.path, recursive, (*above, real))


def _scan_s3(folder: str, recursive: bool) -> Iterator[File]:
    folder = join(folder, "")
    prefix = s3.split(folder)[1]
    query = {"Prefix": prefix} | ({} if recursive else {"Delimiter": "/"})
    while True:
        page = s3.call("list_objects_v2", folder, **query)
        for entry in page.get("Contents", ()):
            path = entry["Key"].removeprefix(prefix)
            if posixpath.basename(path) and not is_hidden(path):
                modified = int(entry["LastModified"].timestamp()) * _SECOND
                yield File(folder + path, entry["Size"], modified)
        if not page["IsTruncated"]:
            return
        query["ContinuationToken"] = page["NextContinuationToken"]


def is_hidden(path: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.split("/"))


def open_file(address: str) -> pa.NativeFile:
    system, path = filesystem(address)
    file = patiently(address, lambda: system.open_input_file(path))
    return file if is_local(address) else pa.PythonFile(_Patient(address, file), "r")


class _Patient(io.RawIOBase):
    """An open file whose reads outlast an outage."""

    def __init__(self, address: str, file: pa.NativeFile) -> None:
        self.address, self.file = address, file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        return patiently(self.address, lambda: self.file.read(None if size < 0 else size))

    def seek(self, offset: int, whence: int = 0) -> Any:
        return self.file.seek(offset, whence)


def read(address: str, span: Span | None = None, **patience: float) -> bytes:
    def attempt() -> bytes:
        with system.open_input_file(path) as file:
            return bytes(file.read_at(span[1], span[0]) if span else file.read())

    system, path = filesystem(address)
    return patiently(address, attempt, **patience)


def read_latest(address: str) -> bytes:
    """A file that may be replaced at this moment. On S3, `read` is quicker, but it asks for the
    size first, and could cut or pad the new file to the old one's."""
    if is_local(address):
        return read(address)
    return bytes(s3.call("get_object", address, Key=s3.split(address)[1])["Body"])


@contextmanager
def writing(address: str) -> Iterator[IO[bytes]]:
    """A reader sees the whole file or none of it, so a file is its own completion marker."""
    if not is_local(address):
        with tempfile.SpooledTemporaryFile(2**26) as spool:
            yield spool
            patiently(address, lambda: _upload(spool, address))
        return
    target = Path(address)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        if error.errno and not error.filename:  # a full disk doesn't say which it is
            error.filename = address
        raise
    finally:
        partial.unlink(missing_ok=True)


def _upload(file: IO[bytes], address: str) -> None:
    system, path = filesystem(address)
    file.seek(0)
    with system.open_output_stream(path, compression=None) as stream:
        shutil.copyfileobj(file, stream, 2**23)


def write(address: str, data: bytes | pa.Buffer) -> None:
    with writing(address) as file:
        file.write(data)


def read_table(address: str, columns: list[str] | None = None) -> pa.Table:
    with open_file(address) as file:
        return pq.ParquetFile(file).read(columns, use_threads=False)


def write_table(address: str, table: pa.Table, compression: str = "zstd") -> None:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression=compression, use_dictionary=False)
    write(address, sink.getvalue())


def delete(address: str) -> None:
    """A file, if there is one."""
    if is_local(address):
        Path(address).unlink(missing_ok=True)
    else:
        s3.call("delete_object", address, Key=s3.split(address)[1])


def delete_folder(address: str) -> None:
    system, path = filesystem(address)
    if patiently(address, lambda: system.get_file_info(path)).type == fs.FileType.Directory:
        patiently(address, lambda: system.delete_dir(path))
