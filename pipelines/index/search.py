"""Answers queries from an index, always with the model that built it."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from raycap.models.encoders import Features
from raycap.models.errors import QueryError, RaycapError
from raycap.models.head import as_query
from raycap.models.images import Pixels
from raycap.models.matcher import MAX_HITS, SHORTLIST, Matcher, check_sentence
from raycap.pipelines import containers
from raycap.pipelines.columns import features_of
from raycap.pipelines.fingerprint import digest
from raycap.pipelines.index.store import Edition, Index
from raycap.pipelines.index.tables import SCHEMAS, Reader, row_id

Kind = Literal["images", "sentences"]

_COLUMNS = {"images": ("image", "caption", "references"), "sentences": ("image", "caption")}


class NotIndexedError(RaycapError):
    """The index doesn't hold this image."""


@dataclass(frozen=True)
class Options:
    find: Kind = "images"
    top: int = 10
    rerank: bool = False

    def check(self, given: Kind) -> None:
        if not 1 <= self.top <= MAX_HITS:
            raise QueryError(f"top must be from 1 to {MAX_HITS:,}, not {self.top}.")
        if self.rerank and given == self.find:
            raise QueryError(
                "Reranking needs a text to find images, or an image to find sentences."
            )


class Answer(NamedTuple):
    hits: list[dict[str, Any]]  # best first
    model: str
    truncated: bool = False  # whether the query's end went unread


class _Opened(NamedTuple):
    edition: Edition
    matcher: Matcher
    tables: dict[str, Reader]


class Searcher:
    """It follows the index: each query is answered from the latest edition."""

    def __init__(self, index: Index) -> None:
        self.index, self._lock = index, threading.Lock()
        self._opened: _Opened | None = None

    def by_text(self, text: str, options: Options) -> Answer:
        check_sentence(text)
        options.check("sentences")
        edition, matcher, tables = self._open()
        (query,) = as_query(matcher.embed_sentences([text]), across=options.find == "images")
        hits, bonuses = _nearest(tables, query, options), None
        if options.rerank and hits:
            bonuses = matcher.image_bonuses(text, features_of(hits[:SHORTLIST], regions=1))
        return Answer(_ranked(hits, bonuses, options), edition.model, matcher.cuts(text))

    def by_image(self, image: Pixels, options: Options) -> Answer:
        options.check("images")
        edition, matcher, tables = self._open()
        features = matcher.captioner.features([image])
        (query,) = as_query(matcher.embed_images(features), across=options.find == "sentences")
        hits, bonuses = _nearest(tables, query, options), None
        if options.rerank and hits:
            bonuses = matcher.sentence_bonuses(features, hits["caption"][:SHORTLIST].to_pylist())
        return Answer(_ranked(hits, bonuses, options), edition.model)

    def like(self, address: str, top: int) -> Answer:
        """The other images that are nearest to an indexed one, whose file isn't needed."""
        options = Options(top=top)
        options.check("images")
        edition, _, tables = self._open()
        embedding = torch.tensor(_indexed(tables, address, "embedding")["embedding"])
        hits = tables["images"].nearest(as_query(embedding, False), top + 1, _COLUMNS["images"])
        others = hits.filter(pc.field("image") != address)
        return Answer(_ranked(others, None, options), edition.model)

    def read(self, address: str) -> bytes:
        """An indexed image's file, and nothing that has taken its place since."""
        row = _indexed(self._open().tables, address, "digest")
        with suppress(FileNotFoundError):
            if digest(data := containers.read(address)) == row["digest"]:
                return data
        raise NotIndexedError("The image has moved or changed since it was indexed.")

    def _open(self) -> _Opened:
        edition = self.index.published()
        with self._lock:
            old = self._opened
            if old and old.edition == edition:
                return old
            if old and old.edition.model_digest == edition.model_digest:
                matcher = old.matcher
            else:
                matcher = Matcher(self.index.model(edition).bundle)
            tables = {name: Reader(self.index, edition, name) for name in SCHEMAS}
            self._opened = _Opened(edition, matcher, tables)
            return self._opened


def _indexed(tables: dict[str, Reader], address: str, *columns: str) -> dict[str, Any]:
    if (row := tables["images"].row(row_id(address), *columns)) is None:
        raise NotIndexedError("The index holds no such image.")
    return row


def _nearest(tables: dict[str, Reader], query: Tensor, options: Options) -> pa.Table:
    columns, count = _COLUMNS[options.find], options.top
    if options.rerank:
        count = max(count, SHORTLIST)
        columns += Features._fields if options.find == "images" else ()
    return tables[options.find].nearest(query, count, columns)


def _ranked(hits: pa.Table, bonuses: Tensor | None, options: Options) -> list[dict[str, Any]]:
    image, *others = _COLUMNS[options.find]
    rows: list[dict[str, Any]] = hits.select([image, "score", *others]).to_pylist()
    for row, bonus in zip(rows, () if bonuses is None else bonuses.tolist(), strict=False):
        row["score"] += bonus
    return sorted(rows, key=lambda row: -row["score"])[: options.top]
