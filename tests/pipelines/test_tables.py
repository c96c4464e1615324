import pyarrow as pa
import pytest
import torch
import torch.nn.functional as F

from raycap.models.head import SIZE
from raycap.pipelines.columns import embedding_column
from raycap.pipelines.index import tables
from raycap.pipelines.index.store import Edition, Index
from raycap.pipelines.index.tables import Reader, Writer

NAME = "sentences"


def rows(vectors, first=0):
    names = [str(first + n) for n in range(len(vectors))]
    return [
        pa.table(
            dict.fromkeys(["id", "image", "caption"], names)
            | {"embedding": embedding_column(vectors)}
        )
    ]


def finish(writer, published=None):
    return Edition("model", "digest", {NAME: writer.finish(published)})


def ids(reader):
    return sorted(int(key) for (key,) in reader.read("id"))


def test_readers_see_only_what_was_published_and_a_dead_update_is_undone(tmp_path):
    index = Index(str(tmp_path))
    writer = Writer(index, None, NAME)
    writer.add(rows(torch.randn(3, SIZE)))
    first = finish(writer)

    for start in (first, None):  # an update, and a rebuild
        dying = Writer(index, start, NAME)
        dying.delete(["0"])
        dying.add(rows(torch.randn(2, SIZE), 10))
        dying.finish(first)
        assert ids(Reader(index, first, NAME)) == [0, 1, 2]

    writer = Writer(index, first, NAME)
    writer.add(rows(torch.randn(1, SIZE), 3))
    assert ids(Reader(index, finish(writer, first), NAME)) == [0, 1, 2, 3]
    assert ids(Reader(index, first, NAME)) == [0, 1, 2]


def test_a_small_table_is_exact_and_a_large_one_finds_rows_added_later(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "EXACT_ROWS", 1000)
    index, edition, vectors = Index(str(tmp_path)), None, F.normalize(torch.randn(1600, SIZE))
    for start, end in ((0, 1000), (1000, 1500), (1500, 1600)):
        writer = Writer(index, edition, NAME)
        writer.add(rows(vectors[start:end], start))
        edition = finish(writer, edition)
        reader, query = Reader(index, edition, NAME), vectors[end - 1]
        hits, exact = reader.nearest(query, 10, ["id"]), (vectors[:end] @ query).topk(10)
        sure = 10 if end == 1000 else 1
        assert len(reader.lance.list_indices()) == (2 if end > 1000 else 0)
        assert list(map(int, hits["id"].to_pylist()[:sure])) == exact.indices[:sure].tolist()
        assert hits["score"].to_pylist()[:sure] == pytest.approx(exact.values[:sure], abs=1e-5)


def test_quantising_keeps_the_best_hits_when_none_is_near(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "EXACT_ROWS", 1000)
    monkeypatch.setattr(tables, "_PROBED", 1)
    index, vectors = Index(str(tmp_path)), F.normalize(torch.randn(5000, SIZE))
    writer = Writer(index, None, NAME)
    writer.add(rows(vectors))
    reader = Reader(index, finish(writer), NAME)
    kept = 0
    for query in F.normalize(torch.randn(20, SIZE)):
        found = set(map(int, reader.nearest(query, 10, ["id"])["id"].to_pylist()))
        kept += len(found.intersection((vectors @ query).topk(10).indices.tolist()))
    assert kept >= 195  # of 200. Lance rotates the vectors at random, and takes no seed
