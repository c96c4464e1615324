"""A checked data set: one row per image, holding all its captions. See docs/formats.md."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa

from raycap.models.errors import RaycapError
from raycap.models.words import split_words
from raycap.pipelines import storage
from raycap.pipelines.data.annotations import SPLITS, Split
from raycap.pipelines.fingerprint import fingerprint

FORMAT = 1
_SCHEMA = pa.schema(
    {
        "image": pa.string(),
        "digest": pa.string(),
        "size": pa.int64(),
        "modified": pa.int64(),
        "split": pa.string(),
        "captions": pa.list_(pa.string()),
        "flickr_id": pa.string(),
    },
    metadata={"raycap.format": str(FORMAT)},
)


class Example(NamedTuple):
    image: str  # its address
    digest: str  # of its content: its identity wherever it is kept
    size: int
    modified: int | None  # with `size`, tells whether `digest` still holds
    split: Split | None  # None outside a data set
    captions: list[str]
    flickr_id: str | None = None

    @property
    def identities(self) -> list[str]:
        """Two examples that share one of these are the same photo."""
        return [f"image:{self.digest}", *([f"flickr:{self.flickr_id}"] if self.flickr_id else [])]

    def is_in(self, photos: Container[str]) -> bool:
        return any(identity in photos for identity in self.identities)


@dataclass(frozen=True)
class Manifest:
    source: str
    examples: Sequence[Example]  # in the order of their digests, which is as good as random
    skipped: Sequence[str]  # what was left out, where and why

    def split(self, name: str) -> list[Example]:
        return [example for example in self.examples if example.split == name]

    def counts(self) -> list[tuple[Split, int, int]]:
        """Each split, with its images and its captions."""
        splits = [(name, self.split(name)) for name in SPLITS]
        return [(name, len(own), sum(len(e.captions) for e in own)) for name, own in splits]

    def summary(self) -> dict[str, Any]:
        return {
            "images": len(self.examples),
            "captions": sum(len(example.captions) for example in self.examples),
            "skipped": len(self.skipped),
            "splits": {name: len(self.split(name)) for name in SPLITS},
        }


def sentence_key(caption: str) -> str:
    """The same for captions that differ only in case and punctuation."""
    return f"sentence:{' '.join(split_words(caption, alphanumeric=True))}"


def data_fingerprint(examples: Iterable[Example]) -> str:
    """Changes with any image, caption or split, and not with where they are kept."""
    return fingerprint([(example.digest, example.split, example.captions) for example in examples])


def write_examples(address: str, examples: Sequence[Example]) -> None:
    columns = {name: list(map(attrgetter(name), examples)) for name in Example._fields}
    storage.write_table(address, pa.table(columns, _SCHEMA))


def read_examples(address: str) -> list[Example]:
    table = storage.read_table(address)
    if int(table.schema.metadata[b"raycap.format"]) != FORMAT:
        raise RaycapError(f"{address} was written by a newer raycap. Upgrade raycap.")
    return list(map(Example, *(table[name].to_pylist() for name in Example._fields), strict=True))
