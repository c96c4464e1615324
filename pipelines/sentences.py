"""The text tower's vector of each sentence, computed once. See docs/formats.md."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa
import torch
from torch import Tensor

from raycap.models import text
from raycap.models.basis import STORED
from raycap.models.hardware import Hardware
from raycap.pipelines import settings, storage
from raycap.pipelines.columns import column_of, tensor_of
from raycap.pipelines.feature_store import FORMAT

_BLOCK = 512  # sentences in a task, and so in a stored part
_MOST_IN_PROCESS = 2  # blocks: starting actors would take longer


def sentence_blocks(sentences: Iterable[str]) -> Iterator[tuple[list[str], Tensor]]:
    """Each distinct sentence with its vector, in no order. Those not stored yet are encoded."""
    folder = settings.stored("features", f"v{FORMAT}", f"text-{text.WEIGHTS.sha256[:16]}")
    wanted = set(sentences)
    for file in storage.list_files(folder) if wanted else ():
        stored = storage.read_table(file.address, ["sentence"])["sentence"].to_pylist()
        if rows := [row for row, sentence in enumerate(stored) if sentence in wanted]:
            wanted.difference_update(stored)
            yield _unpack(storage.read_table(file.address).take(rows))
    if wanted:
        yield from map(_unpack, _encode(sorted(wanted, key=lambda s: (len(s), s)), folder))


def sentence_vectors(sentences: Sequence[str]) -> Tensor:
    """[sentences, text.SIZE], in order."""
    found = {s: v for block in sentence_blocks(sentences) for s, v in zip(*block, strict=True)}
    return torch.stack([found[sentence] for sentence in sentences])


def _unpack(part: pa.Table) -> tuple[list[str], Tensor]:
    return part["sentence"].to_pylist(), tensor_of(part["vector"], STORED).float()


def _encode(sentences: Sequence[str], folder: str) -> Iterator[pa.Table]:
    text.WEIGHTS.fetch()
    starts = range(0, len(sentences), _BLOCK)
    blocks = [pa.table({"sentence": sentences[start : start + _BLOCK]}) for start in starts]
    if len(blocks) <= _MOST_IN_PROCESS:
        return map(_Encoder(folder), blocks)
    from raycap.pipelines.pool import map_blocks  # Ray takes seconds to import

    return map_blocks("Sentences", blocks, partial(_Encoder, folder))


class _Encoder:
    def __init__(self, folder: str) -> None:
        self.folder, self.tower = folder, text.text_tower(Hardware.detect())

    def __call__(self, block: pa.Table) -> pa.Table:
        vectors = self.tower(block["sentence"].to_pylist()).to(STORED)
        part = block.append_column("vector", column_of(vectors))
        address = storage.join(self.folder, f"{uuid.uuid4().hex}.parquet")
        storage.write_table(address, part, compression="none")
        return part
