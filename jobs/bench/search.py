"""Times text queries on a large index, grown from the vectors of a real one."""

import multiprocessing
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean, median

import psutil
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from raycap.models.basis import main_axes
from raycap.models.head import RetrievalHead, as_query
from raycap.models.matcher import Matcher
from raycap.pipelines.columns import embedding_column
from raycap.pipelines.index.search import Options, Searcher
from raycap.pipelines.index.store import Edition, Index
from raycap.pipelines.index.tables import SCHEMAS, Reader, Writer

_QUERIES, _TOP = 200, 10
_BLOCK = 10_000
_RESEMBLANCE = 0.6  # of a made-up vector to the real one that it comes from


def bench_search(source: Index, count: int) -> dict[str, object]:
    edition = source.published()
    model = source.model(edition)
    real = torch.tensor(
        [row[:-1] for (row,) in Reader(source, edition, "images").read("embedding")]
    )
    sentences = sorted(Reader(source, edition, "sentences").read("id", "caption"))
    texts = [text for _, text in sentences[:_QUERIES]]
    queries = as_query(Matcher(model.bundle).embed_sentences(texts))

    with tempfile.TemporaryDirectory() as folder:
        index, started = Index(folder), time.perf_counter()
        writers = {name: Writer(index, None, name) for name in SCHEMAS}
        writers["images"].add(_rows(_made_up(real, model.bundle.head, count)))
        index.keep_model(model)
        versions = {name: writer.finish(None) for name, writer in writers.items()}
        index.publish(Edition(model.name, model.digest, versions))
        seconds = time.perf_counter() - started
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            found, times, memory = fresh.submit(_ask, index, texts).result()

    exact = _exact(queries, _made_up(real, model.bundle.head, count))
    recall = fmean(len(set(a) & set(b)) / _TOP for a, b in zip(found, exact, strict=True))
    return {
        "vectors": count,
        "real_vectors": len(real),
        "build_seconds": seconds,
        "recall_at_10_percent": 100 * recall,
        "median_ms": 1000 * median(times),
        "slowest_ms": 1000 * max(times),
        "memory_gb": memory / 1e9,
    }


def _made_up(real: Tensor, head: RetrievalHead, count: int) -> Iterator[Tensor]:
    """Real vectors mixed with noise of their own covariance, so the whole keeps that too."""
    random, mean = torch.Generator().manual_seed(0), real.mean(0)
    variances, axes = main_axes(real.T.cov(), real.shape[1])
    colour = (axes * (variances.clamp(min=0) * (1 - _RESEMBLANCE**2)).sqrt()).T
    for start in range(0, count, _BLOCK):
        anchors = real[torch.randint(len(real), [min(_BLOCK, count - start)], generator=random)]
        noise = torch.randn(anchors.shape, generator=random) @ colour
        vectors = F.normalize(mean.lerp(anchors, _RESEMBLANCE) + noise)
        yield head.with_penalty(vectors, head.known_sentences)


def _rows(blocks: Iterator[Tensor]) -> Iterator[pa.Table]:
    for number, block in enumerate(blocks):
        names = [str(number * _BLOCK + n) for n in range(len(block))]
        columns = {"id": names, "image": names, "embedding": embedding_column(block)}
        yield pa.table(
            {field.name: pa.nulls(len(block), field.type) for field in SCHEMAS["images"]} | columns
        )


def _exact(queries: Tensor, blocks: Iterator[Tensor]) -> list[list[int]]:
    scores = torch.cat([queries @ block.T for block in blocks], 1)
    best: list[list[int]] = scores.topk(_TOP).indices.tolist()
    return best


def _ask(index: Index, texts: Sequence[str]) -> tuple[list[list[int]], list[float], int]:
    """Each query's hits and time, and the most memory held. Other texts warm the index up."""
    searcher, found, times, memory = Searcher(index), [], [], 0
    for text in texts[:20]:
        searcher.by_text(f"not {text}", Options())
    for text in texts:
        started = time.perf_counter()
        hits = searcher.by_text(text, Options(top=_TOP)).hits
        times.append(time.perf_counter() - started)
        found.append([int(hit["image"]) for hit in hits])
        memory = max(memory, psutil.Process().memory_info().rss)
    return found, times, memory
