"""Reduced features in Parquet parts, found again by what they depend on. See docs/formats.md."""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from raycap.models.basis import STORED, Basis
from raycap.models.bundle import describe_encoder
from raycap.models.encoders import REGIONS, Features
from raycap.pipelines import settings, storage
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.fingerprint import fingerprint

FORMAT = 1


def encoder_folder(encoder: str) -> str:
    identity = fingerprint(describe_encoder(encoder))
    return settings.stored("features", f"v{FORMAT}", f"{encoder}-{identity}")


def to_columns(features: Features) -> dict[str, pa.Array]:
    """As raw bytes, which Parquet copies whole. It would encode a list number by number."""
    return {
        name: pa.array([row.tobytes() for row in tensor.to("cpu", STORED).numpy()], pa.binary())
        for name, tensor in features._asdict().items()
    }


def from_columns(table: pa.Table) -> Features:
    def column(name: str) -> Tensor:
        return torch.frombuffer(bytearray().join(table[name].to_pylist()), dtype=STORED)

    rows = len(table)
    return Features(column("grid").view(rows, REGIONS, -1), column("vector").view(rows, -1))


class Slice(NamedTuple):
    """The rows of one part that a job wants, with their captions."""

    part: str
    rows: list[int]
    captions: list[list[str]]

    def read(self) -> pa.Table:
        table = storage.read_table(self.part, ["grid", "vector"]).take(self.rows)
        return table.append_column("captions", pa.array(self.captions))


class Place(NamedTuple):
    part: str
    row: int
    error: str | None  # why the image has no features


class FeatureStore:
    """The features of any images, from any data set, under one encoder and one basis."""

    def __init__(self, encoder: str, basis: Basis) -> None:
        self.encoder, self.basis = encoder, basis
        self.folder = storage.join(encoder_folder(encoder), basis.digest[:16])

    def add(self, encoded: pa.Table) -> None:
        """Write a part. `encoded` has the columns digest, error, grid and vector."""
        address = storage.join(self.folder, f"{uuid.uuid4().hex}.parquet")
        storage.write_table(address, encoded, compression="none")

    def places(self) -> dict[str, Place]:
        """By digest. Two jobs may have stored one image; either copy will do."""
        parts = [file.address for file in storage.list_files(self.folder)]
        with ThreadPoolExecutor(16) as pool:
            tables = pool.map(partial(storage.read_table, columns=["digest", "error"]), parts)
            return {
                entry["digest"]: Place(part, row, entry["error"])
                for part, table in zip(parts, tables, strict=True)
                for row, entry in enumerate(table.to_pylist())
            }


@dataclass(frozen=True)
class FeatureSet:
    """Where the features of some examples are."""

    store: FeatureStore
    places: dict[str, Place]
    extracted: int  # how many of them were not stored already

    def usable(self, examples: Sequence[Example]) -> list[Example]:
        return [example for example in examples if self.places[example.digest].error is None]

    def slices(self, examples: Sequence[Example]) -> Iterator[Slice]:
        by_part = defaultdict(list)
        for example in self.usable(examples):
            by_part[self.places[example.digest].part].append(example)
        for part, own in by_part.items():
            rows = [self.places[example.digest].row for example in own]
            yield Slice(part, rows, [example.captions for example in own])
