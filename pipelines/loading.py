"""The Ray Data stages that read. They import no torch, so their workers start quickly."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pyarrow as pa

from raycap.models.errors import ImageError, RaycapError
from raycap.models.images import SIDE, try_decode
from raycap.pipelines import storage
from raycap.pipelines.fingerprint import digest


def read_images(batch: pa.Table) -> pa.Table:
    """image, digest → digest, data."""
    addresses, digests = batch["image"].to_pylist(), batch["digest"].to_pylist()
    with ThreadPoolExecutor(8) as pool:
        files = list(pool.map(storage.read, addresses))
    for address, expected, data in zip(addresses, digests, files, strict=True):
        if digest(data) != expected:  # its features would be stored as another image's
            raise RaycapError(f"{address} changed while it was being read. Run the command again.")
    return pa.table({"digest": digests, "data": pa.array(files, pa.large_binary())})


def decode_images(batch: pa.Table) -> pa.Table:
    """digest, data → digest, error, pixels. A bad image is black, so that batches keep shape."""
    images = [try_decode(data.as_py()) for data in batch["data"]]
    errors = [str(image) if isinstance(image, ImageError) else None for image in images]
    black = bytes(SIDE * SIDE * 3)
    pixels = [black if isinstance(image, ImageError) else image.tobytes() for image in images]
    return pa.table(
        {"digest": batch["digest"], "error": pa.array(errors, pa.string()), "pixels": pixels}
    )


class StoredFeatures(NamedTuple):
    """The rows of one stored part that a job wants, with their captions."""

    part: str
    rows: list[int]
    captions: list[list[str]]

    def read(self) -> pa.Table:
        table = storage.read_table(self.part, ["digest", "grid", "vector"]).take(self.rows)
        return table.append_column("captions", pa.array(self.captions))


class StoredImages(NamedTuple):
    """A few images with their captions, for a job whose CNN is still learning."""

    images: list[str]
    digests: list[str]
    captions: list[list[str]]

    def read(self) -> pa.Table:
        table = decode_images(read_images(pa.table({"image": self.images, "digest": self.digests})))
        return table.drop_columns("error").append_column("captions", pa.array(self.captions))


Piece = StoredFeatures | StoredImages


def read_pieces(batch: pa.Table, kind: type[Piece]) -> Iterator[pa.Table]:
    for fields in batch.to_pylist():
        yield kind(**fields).read()


def read_batches(pieces: Iterable[Piece], size: int) -> Iterator[pa.Table]:
    """In this process, in tables of at least `size` rows but for the last."""
    tables = []
    for piece in pieces:
        tables.append(piece.read())
        if sum(map(len, tables)) >= size:
            yield pa.concat_tables(tables)
            tables = []
    if tables:
        yield pa.concat_tables(tables)
