"""Reduced features in Parquet parts, found again by what they depend on. See docs/formats.md."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from raycap.models.backbone import Backbone
from raycap.models.basis import Basis
from raycap.models.encoders import Features
from raycap.pipelines import settings, storage
from raycap.pipelines.columns import features_of, with_features
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.fingerprint import fingerprint
from raycap.pipelines.loading import StoredFeatures

FORMAT = 1


def backbone_folder(backbone: Backbone) -> str:
    name = f"{backbone.name}-{fingerprint(backbone.identity)}"
    return settings.stored("features", f"v{FORMAT}", name)


class Place(NamedTuple):
    part: str
    row: int
    error: str | None  # why the image has no features


class FeatureStore:
    """The features of any images, from any data set, under one backbone and one basis."""

    def __init__(self, backbone_folder: str, basis: Basis) -> None:
        self.basis, self.folder = basis, storage.join(backbone_folder, basis.digest[:16])

    def add(self, images: pa.Table, features: Features) -> None:
        """Write a part: the digests and errors of `images`, and their features from the CNN."""
        part = with_features(images, self.basis.to(features.grid.device).reduce(features))
        address = storage.join(self.folder, f"{uuid.uuid4().hex}.parquet")
        storage.write_table(address, part, compression="none")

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

    def usable(self, examples: Iterable[Example]) -> list[Example]:
        return [example for example in examples if self.places[example.digest].error is None]

    def by_part(self, examples: Iterable[Example]) -> dict[str, list[Example]]:
        parts: dict[str, list[Example]] = defaultdict(list)
        for example in self.usable(examples):
            parts[self.places[example.digest].part].append(example)
        return parts

    def pieces(self, examples: Sequence[Example]) -> list[StoredFeatures]:
        return [
            StoredFeatures(
                part, [self.places[e.digest].row for e in own], [e.captions for e in own]
            )
            for part, own in self.by_part(examples).items()
        ]

    def read(self, examples: Sequence[Example]) -> Features:
        """Those of usable examples, in their order."""
        table = pa.concat_tables(piece.read() for piece in self.pieces(examples))
        rows = {digest: row for row, digest in enumerate(table["digest"].to_pylist())}
        return features_of(table.take([rows[example.digest] for example in examples]))
