"""Times text queries on a large index, grown from the vectors of a real one."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean, median
from typing import Any, NamedTuple

import httpx
import psutil
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from raycap.jobs.bench import processes
from raycap.models.basis import main_axes
from raycap.models.hardware import CPU_FP32
from raycap.models.head import RetrievalHead, as_query
from raycap.models.text import TextTower
from raycap.models.timing import seconds
from raycap.pipelines.catalogue import Model
from raycap.pipelines.columns import embedding_column
from raycap.pipelines.index.search import Options, Searcher
from raycap.pipelines.index.store import Edition, Index
from raycap.pipelines.index.tables import SCHEMAS, Reader, Writer

_QUERIES, _WARM_QUERIES, _TOP = 200, 20, 10
_BLOCK = 10_000
_RESEMBLANCE = 0.6  # of a made-up vector to the real one that it comes from


def bench_search(source: Index, count: int) -> dict[str, object]:
    from raycap.jobs.bench.servers import raycap_server  # the fresh processes don't need Ray

    edition = source.published()
    model = source.model(edition)
    real = torch.tensor(
        [row[:-1] for (row,) in Reader(source, edition, "images").read("embedding")]
    )
    sentences = sorted(Reader(source, edition, "sentences").read("id", "caption"))
    texts = [text for _, text in sentences[:_QUERIES]]

    with tempfile.TemporaryDirectory() as scratch:
        index, vectors = Index(f"{scratch}/index"), f"{scratch}/vectors.pt"
        built = seconds(lambda: _build(index, model, _made_up(real, model.bundle.head, count)))
        torch.save(torch.cat(list(_made_up(real, model.bundle.head, count))), vectors)
        began = time.time()
        plain = _afresh(_ask_plainly, model.bundle.head, vectors, texts)
        ours = _afresh(_ask, index, texts)
        cold = processes.raycap("search", "--index", index.address, "--", texts[0], home=scratch)
        with raycap_server(index) as url, httpx.Client(base_url=url, trust_env=False) as http:
            served = _timed(
                lambda q: http.get("/v1/search", params={"q": q}).raise_for_status(), texts
            )

    found = (len(set(a) & set(b)) for a, b in zip(ours.answers, plain.answers, strict=True))
    timings = (
        ("Python", ours.median_seconds, plain.median_seconds),
        ("HTTP", served.median_seconds, plain.median_seconds),
        ("Command line, cold", cold.seconds, plain.first_answered - began),
    )
    return {
        "vectors": count,
        "real_vectors": len(real),
        "build_seconds": built,
        "recall_at_10_percent": 100 * fmean(found) / _TOP,
        "memory_gb": ours.most_memory / 1e9,
        "rows": [
            {"interface": name, "seconds": ours, "plain_seconds": theirs, "ratio": theirs / ours}
            for name, ours, theirs in timings
        ],
    }


def _build(index: Index, model: Model, vectors: Iterator[Tensor]) -> None:
    writers = {name: Writer(index, None, name) for name in SCHEMAS}
    writers["images"].add(_rows(vectors))
    index.keep_model(model)
    versions = {name: writer.finish(None) for name, writer in writers.items()}
    index.publish(Edition(model.name, model.digest, versions))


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
        columns = dict.fromkeys(["id", "image", "caption"], names) | {
            "references": pa.array([[]] * len(block), pa.list_(pa.string())),
            "embedding": embedding_column(block),
        }
        yield pa.table(
            {field.name: pa.nulls(len(block), field.type) for field in SCHEMAS["images"]} | columns
        )


class _Asked(NamedTuple):
    answers: list[Any]
    median_seconds: float
    most_memory: int
    first_answered: float  # as `time.time` tells it


def _afresh(ask: Callable[..., _Asked], *arguments: object) -> _Asked:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(ask, *arguments).result()


def _timed(ask: Callable[[str], object], texts: Sequence[str]) -> _Asked:
    """Other texts warm the index up."""
    answers, times, memory = [], [], 0
    ask("a photo")
    first_answered = time.time()
    for text in texts[:_WARM_QUERIES]:
        ask(f"not {text}")
    for text in texts:
        started = time.perf_counter()
        answers.append(ask(text))
        times.append(time.perf_counter() - started)
        memory = max(memory, psutil.Process().memory_info().rss)
    return _Asked(answers, median(times), memory, first_answered)


def _ask(index: Index, texts: Sequence[str]) -> _Asked:
    searcher, options = Searcher(index), Options(top=_TOP)
    return _timed(lambda q: [int(hit["image"]) for hit in searcher.by_text(q, options).hits], texts)


def _ask_plainly(head: RetrievalHead, file: str, texts: Sequence[str]) -> _Asked:
    """The text tower in fp32, and a product with every vector, all in memory. It is exact."""
    tower, vectors = TextTower(CPU_FP32), torch.load(file)

    def ask(text: str) -> object:
        (query,) = as_query(head.embed_sentences(tower([text])))
        return (vectors @ query).topk(_TOP).indices.tolist()

    return _timed(ask, texts)
