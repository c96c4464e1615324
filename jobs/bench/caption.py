"""Times captioning through each interface, for one photo and for many, beside plain PyTorch."""

import logging
import multiprocessing
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

from raycap.jobs.bench import processes
from raycap.jobs.bench.load import send_photos
from raycap.jobs.bench.photos import copies
from raycap.models.bundle import STARTER, Bundle
from raycap.models.captioner import Captioner
from raycap.models.errors import RaycapError
from raycap.models.hardware import Hardware
from raycap.models.plain import Photos, PlainCaptioner, best_rate
from raycap.models.timing import LONE_CALLS, ceiling, lone_seconds, seconds
from raycap.pipelines import cluster, storage
from raycap.pipelines.entries import Entry, in_blocks, load
from raycap.pipelines.offline.describer import Describer
from raycap.pipelines.recipes import check_choice

log = logging.getLogger(__name__)

# What is timed warm has no start-up to spread, so a few photos give its rate.
_PLAIN_PHOTOS = {"cpu": 160, "cuda": 5120}
_BARE_SHARE = 5
_COLD_RUNS, _CLIENTS = 3, 16
_MOST_UPLOADED_BYTES = 8e9


class Timing(NamedTuple):
    interface: str
    images: int
    seconds: float
    plain_seconds: float
    memory_gb: float | None = None

    def row(self, ceiling: float) -> dict[str, object]:
        rate, ratio = self.images / self.seconds, self.plain_seconds / self.seconds
        figures = {"per_second": rate, "ratio": ratio, "ceiling_percent": 100 * rate / ceiling}
        return self._asdict() | figures


def bench_caption(
    files: Sequence[bytes], count: int, chosen: Sequence[str], bucket: str | None
) -> dict[str, object]:
    for name in chosen:
        check_choice("interface", name, INTERFACES)
    if "s3" in chosen and not bucket:
        raise RaycapError("Timing S3 needs a --bucket to write its photos in.")
    timings, most = [], 0.0
    with tempfile.TemporaryDirectory() as scratch:
        bench = _Bench(files, count, scratch, bucket or "")
        for name in chosen or [name for name in INTERFACES if bucket or name != "s3"]:
            most = max(most, ceiling(Hardware.detect(), bench.plain.bundle.backbone.name))
            for timing in INTERFACES[name](bench):
                log.info(f"{timing.interface}: {timing.images:,} in {timing.seconds:,.2f} s.")
                timings.append(timing)
    rows = [timing.row(most) for timing in timings]
    return {"photo_mb": fmean(map(len, files)) / 1e6, "ceiling_per_second": most, "rows": rows}


class _Bench:
    def __init__(self, files: Sequence[bytes], count: int, scratch: str, bucket: str) -> None:
        self.files, self.count, self.scratch, self.bucket = files, count, scratch, bucket
        self.paths = copies(f"{scratch}/in", files, count)
        self.plain = PlainCaptioner.starter()

    def python(self) -> Iterator[Timing]:
        captioner = Captioner.load()
        yield self._lone("Python", lambda file: captioner.caption([file]))
        taken = seconds(lambda: captioner.caption(map(storage.read, self.paths)))
        yield self._many("Python", self.paths, taken)

    def pyfunc(self) -> Iterator[Timing]:
        import mlflow.pyfunc
        import pandas as pd

        from raycap.pipelines.pyfunc import save_model

        def predict(*files: bytes) -> object:
            return model.predict(pd.DataFrame({"image": files}))

        save_model(Bundle.load(STARTER), Path(self.scratch, "model"))
        model = mlflow.pyfunc.load_model(f"{self.scratch}/model")
        yield self._lone("MLflow pyfunc", predict)
        taken = seconds(lambda: predict(*islice(cycle(self.files), self.count)))
        yield self._many("MLflow pyfunc", self.paths, taken)

    def http(self) -> Iterator[Timing]:
        from raycap.jobs.bench.servers import plain_server, raycap_server

        def lone_and_many(url: str, count: int) -> tuple[float, float]:
            lone = send_photos(url, self.files, 1, lambda done: len(done) >= LONE_CALLS)
            done: list[Any] = []
            taken = seconds(
                lambda: done.extend(
                    send_photos(url, self.files, _CLIENTS, lambda d: len(d) >= count)
                )
            )
            answered = sum(answer.status == 200 for answer in done)
            return median(answer.seconds for answer in lone), taken * self.count / answered

        with plain_server() as url:
            plain = lone_and_many(url, min(self.count, _PLAIN_PHOTOS["cpu"]))
        with raycap_server() as url:
            ours = lone_and_many(url, self.count)
        yield from map(Timing, ["HTTP"] * 2, (1, self.count), ours, plain, strict=True)

    def command(self) -> Iterator[Timing]:
        """From a cold process, on both sides."""
        photo, home = self.paths[0], self.scratch
        runs = [
            (
                processes.raycap("caption", photo, home=home).seconds,
                processes.python("raycap.models.plain", photo, home=home).seconds,
            )
            for _ in range(_COLD_RUNS)
        ]
        ours, plain = map(median, zip(*runs, strict=True))
        yield Timing("Command line, cold", 1, ours, plain)

    def job(self) -> Iterator[Timing]:
        """The command with many photos, which is the Ray Data job."""
        yield self._job("Command line, disk", self.scratch, self.paths)

    def index(self) -> Iterator[Timing]:
        """The baseline only captions, and keeps no vectors."""
        usage = processes.raycap("index", f"{self.scratch}/in", home=self.scratch)
        yield self._many("Indexing, disk", self.paths, usage.seconds, usage.all_processes_gb)

    def s3(self) -> Iterator[Timing]:
        folder = storage.join(storage.absolute(self.bucket), f"raycap-bench-{uuid.uuid4().hex}")
        count = min(self.count, int(_MOST_UPLOADED_BYTES / fmean(map(len, self.files))))
        try:
            yield self._job("Command line, S3", folder, copies(f"{folder}/in", self.files, count))
        finally:
            storage.delete_folder(folder)

    def bare(self) -> Iterator[Timing]:
        """The job's own reading and model, warm, in a process for each core and without Ray."""
        cores = torch.cuda.device_count() or torch.get_num_threads()
        entries = list(map(Entry, self.paths[: max(self.count // _BARE_SHARE, cores)]))
        blocks = list(in_blocks(entries, 64 if len(entries) > 64 * cores else 1))
        blocks = blocks[: len(blocks) // cores * cores]  # so that no core idles at the end
        with (
            patch.dict(os.environ, cluster.TORCH_ENV, OMP_NUM_THREADS="1"),
            ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool,
        ):
            list(pool.map(_describe, blocks[:cores]))
            taken, done = seconds(lambda: list(pool.map(_describe, blocks))), sum(map(len, blocks))
        yield self._many("Bare loop, without Ray", self.paths[:done], taken)

    def _job(self, label: str, folder: str, addresses: Sequence[str]) -> Timing:
        arguments = "caption", f"{folder}/in", "--output", f"{folder}/out"
        usage = processes.raycap(*arguments, home=self.scratch)
        return self._many(label, addresses, usage.seconds, usage.all_processes_gb)

    def _lone(self, label: str, caption: Callable[[bytes], object]) -> Timing:
        return Timing(label, 1, *lone_seconds(caption, self.plain, self.files))

    def _many(
        self, label: str, addresses: Sequence[str], taken: float, memory_gb: float | None = None
    ) -> Timing:
        """The baseline runs right after each of ours, since a machine's speed drifts."""
        photos = Photos(
            self.plain.cnn, addresses[: _PLAIN_PHOTOS[self.plain.device.type]], storage.read
        )
        plain = len(addresses) / best_rate(self.plain, photos, self.plain.device)
        return Timing(label, len(addresses), taken, plain, memory_gb)


INTERFACES: dict[str, Callable[[_Bench], Iterator[Timing]]] = {
    name: getattr(_Bench, name)
    for name in ("command", "job", "bare", "s3", "index", "python", "pyfunc", "http")
}


@cache
def _describer() -> Describer:
    return Describer(Bundle.load(STARTER))


def _describe(block: list[Entry]) -> None:
    _describer()(load(block))
