"""The index's Lance tables. Rows are addressed by a hash, so no user's text enters a filter."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import batched
from math import ceil, sqrt
from typing import Any

import lancedb
import pyarrow as pa
from lancedb.expr import col
from lancedb.index import BTree, IvfRq
from torch import Tensor

from raycap.models.head import SIZE
from raycap.pipelines import s3
from raycap.pipelines.fingerprint import digest
from raycap.pipelines.index.store import Edition, Index

_COMMON = {
    "id": pa.string(),
    "image": pa.string(),
    "caption": pa.string(),
    "embedding": pa.list_(pa.float32(), SIZE),
}
SCHEMAS = {
    "images": pa.schema(
        {
            **_COMMON,
            "references": pa.list_(pa.string()),
            "digest": pa.string(),
            "stamp": pa.string(),
            "grid": pa.binary(),
            "vector": pa.binary(),
        }
    ),
    "sentences": pa.schema(_COMMON),
}

EXACT_ROWS = 50_000  # up to which a search reads every row
_PROBED = 0.6  # of the clusters, by a larger search: a text is near to none of the images
_REFINED = 4  # times as many hits as were asked for get their exact scores
_IDS_IN_A_FILTER = 10_000
_CACHE_BYTES = 2**30
_GRACE = timedelta(hours=2)  # for clocks that differ, or change


def row_id(key: str) -> str:
    """Of an image's address, or of a sentence."""
    return digest(key.encode())


def _connect(index: Index) -> lancedb.DBConnection:
    # Plain HTTP is only ever used for an endpoint that the user gave as http://.
    options = {"allow_http": "true", **s3.options(index.address)}
    session = lancedb.Session(index_cache_size_bytes=_CACHE_BYTES)
    return lancedb.connect(index.tables, storage_options=options, session=session)


class Table:
    def __init__(self, table: lancedb.table.Table) -> None:
        self.lance, self.name = table, table.name

    def count(self) -> int:
        return self.lance.count_rows()

    def read(self, *columns: str) -> Iterator[tuple[Any, ...]]:
        for batch in self.lance.search().select(list(columns)).limit(None).to_batches():
            yield from zip(*(batch[name].to_pylist() for name in columns), strict=True)


class Reader(Table):
    def __init__(self, index: Index, edition: Edition, name: str) -> None:
        super().__init__(_connect(index).open_table(name, version=edition.versions[name]))
        self.rows = self.count()

    def row(self, id: str, *columns: str) -> dict[str, Any] | None:
        found = self.lance.search().where(col("id") == id).select(list(columns)).limit(1).to_list()
        return found[0] if found else None

    def nearest(self, query: Tensor, count: int, columns: Sequence[str]) -> pa.Table:
        """Best first, with their `score`."""
        search: Any = self.lance.search(query.numpy(), "embedding")
        search = search.distance_type("dot").select([*columns, "_distance"]).limit(count)
        if self.rows <= EXACT_ROWS:
            search = search.bypass_vector_index()
        else:
            search = search.nprobes(ceil(_PROBED * _clusters(self.rows))).refine_factor(_REFINED)
        hits = search.to_arrow()
        scores = 1 - hits["_distance"].to_numpy()
        return hits.drop_columns("_distance").append_column("score", pa.array(scores))


class Writer(Table):
    """Makes new versions, which no reader sees until they are published."""

    def __init__(self, index: Index, edition: Edition | None, name: str) -> None:
        """It goes on from `edition`, or without one from nothing."""
        database = _connect(index)
        if edition is None:
            table = database.create_table(name, schema=SCHEMAS[name], mode="overwrite")
        else:
            table = database.open_table(name)
            if table.version != edition.versions[name]:  # an update died
                table.restore(edition.versions[name])
        super().__init__(table)
        self.schema, self.first_version, self.first_count = (
            SCHEMAS[name],
            table.version,
            self.count(),
        )

    def delete(self, ids: Iterable[str]) -> None:
        for some in batched(ids, _IDS_IN_A_FILTER, strict=False):
            self.lance.delete(col("id").isin(list(some)))

    def amend(self, rows: list[dict[str, Any]]) -> None:
        """Some columns of rows that it has."""
        if rows:
            table = pa.Table.from_pylist(rows, pa.schema(map(self.schema.field, rows[0])))
            self.lance.merge_insert("id").when_matched_update_all().execute(table)

    def add(self, blocks: Iterable[pa.Table]) -> None:
        waiting: list[pa.Table] = []
        for block in blocks:
            waiting.append(block.select(self.schema.names).cast(self.schema))
            if sum(map(len, waiting)) >= EXACT_ROWS:
                self.lance.add(pa.concat_tables(waiting))
                waiting = []
        if any(waiting):
            self.lance.add(pa.concat_tables(waiting))

    def finish(self, published: Edition | None) -> int:
        """Gives the version to publish. Readers of the `published` one keep their files."""
        if self.lance.version == self.first_version:
            return self.first_version
        rows = self.count()
        # New rows join the clusters that there are, until the table has about doubled.
        if _doublings(rows) > _doublings(self.first_count):
            config = IvfRq("dot", _clusters(rows), num_bits=5, max_iterations=10, sample_rate=64)
            self.lance.create_index("embedding", config=config)
            self.lance.create_index("id", config=BTree())  # a gallery looks up each thumbnail
        in_use = published.versions[self.name] if published else self.first_version
        made = min(v["timestamp"] for v in self.lance.list_versions() if v["version"] >= in_use)
        self.lance.optimize(cleanup_older_than=datetime.now() - made + _GRACE)
        return self.lance.version


def _doublings(rows: int) -> int:
    return (max(rows - 1, 0) // EXACT_ROWS).bit_length()


def _clusters(rows: int) -> int:
    return ceil(sqrt(rows) / 4)
