"""Images on their way to a model: where each is, and how a block of them is read and decoded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import lru_cache
from multiprocessing import get_context
from typing import Any, NamedTuple

import pyarrow as pa

from raycap.models.errors import ImageError, RaycapError
from raycap.models.images import MAX_BYTES, SIDE, Pixels, check_size, try_decode
from raycap.pipelines import containers, storage
from raycap.pipelines.fingerprint import digest
from raycap.pipelines.patience import OutageError
from raycap.pipelines.storage import Span

_BLOCK_BYTES = 256 * 2**20
_READERS = 16
_RETRY_SECONDS = 15  # for one file, twice, while its store seems well
_BLACK = bytes(SIDE * SIDE * 3)

Decode = Callable[[bytes], Pixels | ImageError]
LOADED = pa.schema({"digest": pa.string(), "error": pa.string(), "unread": pa.bool_()})


class Entry(NamedTuple):
    image: str  # its address
    size: int = 0
    stamp: str | None = None  # changes when the image does. None if that can't be told yet
    kept: tuple[Any, ...] = ()  # the user's own columns
    error: str | None = None  # known without reading it
    digest: str | None = None  # that its content must have
    span: Span | None = None  # where it lies in its shard
    data: bytes | None = None


class UnreadError(ImageError):
    """Storage gave nothing this time, which says nothing about the image."""


def in_blocks(entries: Iterable[Entry], most: int) -> Iterator[list[Entry]]:
    """Rows of Parquet come with their bytes, as they can only be read quickly in order."""
    block: list[Entry] = []
    size, stat = 0, lru_cache(4)(storage.stat)
    for entry in entries:
        container, place = containers.split(entry.image)
        if place and not entry.error and storage.suffix(container) == ".parquet":
            try:
                data = containers.read(entry.image, stat)
                entry = entry._replace(size=len(data), data=data[: MAX_BYTES + 1])
            except (pa.ArrowInvalid, OSError) as error:
                entry = entry._replace(stamp=None, error=f"the table is damaged: {error}")
        block.append(entry)
        size += min(entry.size, MAX_BYTES)
        if len(block) == most or size > _BLOCK_BYTES:
            yield block
            block, size = [], 0
    if block:
        yield block


def load(block: Sequence[Entry], decode: Decode = try_decode, threads: int = 1) -> pa.Table:
    """`LOADED`'s columns, and pixels. A bad image is black, so that batches keep their shape."""

    def opened(entry: Entry, data: bytes | ImageError) -> tuple[str | None, Pixels | ImageError]:
        found = digest(data) if isinstance(data, bytes) else None
        if entry.digest not in (None, found):  # its features would be stored as another's
            cause = "it has just changed" if found else data
            raise RaycapError(f"Can't use {entry.image}: {cause!s}. Run the command again.")
        return found, decode(data) if isinstance(data, bytes) else data

    rows, pixels = [], []
    with ThreadPoolExecutor(_READERS) as readers, ThreadPoolExecutor(threads) as decoders:
        for found, image in decoders.map(opened, block, readers.map(_read, block)):
            error = str(image) if isinstance(image, ImageError) else None
            rows.append({"digest": found, "error": error, "unread": isinstance(image, UnreadError)})
            pixels.append(_BLACK if isinstance(image, ImageError) else image.tobytes())
    return pa.Table.from_pylist(rows, LOADED).append_column("pixels", pa.array(pixels))


def load_warily(block: Sequence[Entry], decode: Decode = try_decode) -> pa.Table:
    """With the decoder in another process, so that an image which crashes it costs one row."""
    with ExitStack() as stack:
        process: ProcessPoolExecutor | None = None

        def apart(data: bytes) -> Pixels | ImageError:
            nonlocal process
            if process is None:
                process = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
                process.submit(decode, b"").result()  # a failure to start is no image's fault
            try:
                return process.submit(decode, data).result()
            except BrokenExecutor:
                process = None
                return UnreadError("the decoder crashed on this file, or ran out of memory")

        return load(block, apart)


def load_image(given: str) -> Pixels:
    address = storage.absolute(given)
    if (file := storage.stat(containers.split(address)[0])) is None:
        raise RaycapError(f"There is no file {given}. Check the address.")
    data = _read(Entry(address, file.size if file.address == address else 0))
    if isinstance(image := try_decode(data) if isinstance(data, bytes) else data, ImageError):
        raise RaycapError(f"Can't use {given}: {image}.")
    return image


def _read(entry: Entry) -> bytes | ImageError:
    """A failure of the whole store, or denied access, is raised: it is no fault of the image."""
    if entry.error:
        return ImageError(entry.error)
    address, place = containers.split(entry.image)
    try:
        check_size(entry.size)
        if entry.data is not None:
            return entry.data
        if place and not entry.span:
            return containers.read(entry.image)
        with suppress(OutageError):
            return storage.read(address, entry.span, at_most=_RETRY_SECONDS)
        storage.stat(address)  # waits for as long as the store itself is away
        try:
            return storage.read(address, entry.span, at_most=_RETRY_SECONDS)
        except OutageError as error:
            storage.stat(address)
            return UnreadError(f"the store failed to give the file: {error.__cause__}")
    except FileNotFoundError:
        return UnreadError("the file was listed, but is not there")
    except ImageError as error:
        return error
