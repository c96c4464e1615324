"""What training reads, piece by piece. It imports no torch, so its workers start quickly."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from raycap.pipelines import storage
from raycap.pipelines.entries import Entry, load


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
        pairs = zip(self.images, self.digests, strict=True)
        table = load([Entry(image, digest=digest) for image, digest in pairs])
        return table.select(["digest", "pixels"]).append_column("captions", pa.array(self.captions))


Piece = StoredFeatures | StoredImages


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
