"""Files by address: an absolute path, or s3://bucket/key."""

import os
import posixpath
import uuid
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from raycap.models.errors import RaycapError

_S3 = "s3://"


class File(NamedTuple):
    address: str
    size: int
    modified: int  # nanoseconds since 1970

    @property
    def name(self) -> str:
        return posixpath.basename(self.address)


def absolute(address: str | Path) -> str:
    text = str(address)
    if text.startswith(_S3):
        return text.rstrip("/")
    if "://" in text:
        raise RaycapError(f"Can't open {text}. Give a local path or an s3:// address.")
    return Path(os.path.normpath(Path(text).expanduser().absolute())).as_posix()


def join(address: str, *parts: str) -> str:
    return posixpath.join(address, *parts)


def filesystem(address: str) -> tuple[fs.FileSystem, str]:
    if not address.startswith(_S3):
        return fs.LocalFileSystem(), address
    return _s3(**s3_options(address)), address.removeprefix(_S3)


def s3_options(address: str) -> dict[str, str]:
    """Where a bucket is. Left to itself, pyarrow ignores AWS_ENDPOINT_URL and goes to AWS."""
    if not address.startswith(_S3):
        return {}
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
        return {"endpoint": endpoint, "region": region or "us-east-1"}
    return {"region": region or _region(address.removeprefix(_S3).partition("/")[0])}


_region = cache(fs.resolve_s3_region)


@cache
def _s3(region: str, endpoint: str | None = None) -> fs.S3FileSystem:
    return fs.S3FileSystem(endpoint_override=endpoint, region=region)


def is_file(address: str) -> bool:
    system, path = filesystem(address)
    return bool(system.get_file_info(path).is_file)


def list_files(address: str, recursive: bool = True) -> list[File]:
    """The file itself, or all under a folder but the hidden ones, in order. Empty if absent."""
    system, path = filesystem(address)
    scheme = address.removesuffix(path)
    if (info := system.get_file_info(path)).is_file:
        return [File(address, info.size, info.mtime_ns)]
    return sorted(
        File(scheme + info.path, info.size, info.mtime_ns)
        for info in system.get_file_info(fs.FileSelector(path, True, recursive))
        if info.is_file and not _is_hidden(info.path.removeprefix(path))
    )


def _is_hidden(path: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.split("/"))


def open_file(address: str) -> pa.NativeFile:
    system, path = filesystem(address)
    return system.open_input_file(path)


def read(address: str) -> bytes:
    with open_file(address) as file:
        return bytes(file.read())


def write(address: str, data: bytes | pa.Buffer) -> None:
    """A reader sees the whole file or none of it, so a file is its own completion marker."""
    system, path = filesystem(address)
    if address.startswith(_S3):  # an object appears only when its upload completes
        with system.open_output_stream(path, compression=None) as stream:
            stream.write(data)
        return
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}")
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(target)


def read_table(address: str, columns: list[str] | None = None) -> pa.Table:
    with open_file(address) as file:
        return pq.ParquetFile(file).read(columns)


def write_table(address: str, table: pa.Table, compression: str = "zstd") -> None:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression=compression, use_dictionary=False)
    write(address, sink.getvalue())


def delete_folder(address: str) -> None:
    system, path = filesystem(address)
    if system.get_file_info(path).type == fs.FileType.Directory:
        system.delete_dir(path)
