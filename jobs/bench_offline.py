"""Times the offline job and watches its memory, in a process of its own."""

import io
import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import psutil
import pyarrow as pa
from PIL import Image

from raycap.pipelines.offline.captioning import Captioning, Method
from raycap.pipelines.offline.inputs import Inputs
from raycap.pipelines.stage import Worker

_FOLDER = 10_000  # links to one file, of which a file system allows only so many


def bench_caption(photos: Path, count: int) -> dict[str, object]:
    """The starter on `count` links to the photos."""
    with tempfile.TemporaryDirectory() as scratch:
        originals = islice(Inputs([str(photos)]), count)
        _link(Path(scratch), [Path(entry.image).read_bytes() for entry in originals], count)
        return {"images": count, **_watch(scratch, _starter)}


def bench_listing(count: int) -> dict[str, object]:
    """The job around the model: one-pixel images and no CNN, then the same job again."""
    Image.new("RGB", (1, 1)).save(pixel := io.BytesIO(), "BMP")
    with tempfile.TemporaryDirectory() as scratch:
        _link(Path(scratch), [pixel.getvalue()] * (count // _FOLDER + 1), count)
        first, again = _watch(scratch, _trivial), _watch(scratch, _trivial)
    resumed = {f"resume_{key}": again[key] for key in ("seconds", "driver_gb")}
    return {"images": count, **first, **resumed}


def _link(scratch: Path, contents: list[bytes], count: int) -> None:
    for number, content in enumerate(contents):
        (scratch / str(number)).write_bytes(content)
    for number, original in zip(range(count), cycle(range(len(contents)))):
        folder = scratch / "in" / str(number // _FOLDER)
        if number % _FOLDER == 0:
            folder.mkdir(parents=True)
        os.link(scratch / str(original), folder / f"{number}.jpg")


def _starter() -> Method:
    from raycap.pipelines.catalogue import load_model

    return Method.of(load_model("starter"))


def _trivial() -> Method:
    return Method("trivial", _start_trivial)


def _start_trivial() -> Worker:
    return lambda images: pa.table({"caption": images["digest"]})


def _watch(scratch: str, method: Callable[[], Method]) -> dict[str, float]:
    """The driver's memory is resident, and all processes' is proportional, so none counts twice."""
    began, driver, everyone = time.time(), 0, 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        process = psutil.Process(fresh.submit(os.getpid).result())
        running = fresh.submit(_run, scratch, method)
        while not running.done():
            wait([running], timeout=3)
            driver = max(driver, process.memory_info().rss)
            everyone = max(everyone, _memory([process, *process.children(recursive=True)]))
        seconds, counts = time.time() - began, running.result()
    figures = {"seconds": seconds, "driver_gb": driver / 1e9, "all_processes_gb": everyone / 1e9}
    if len(counts) > 1:
        (first_time, first), (last_time, last) = counts[0], counts[-1]
        figures["first_result_seconds"] = first_time - began
        figures["per_second"] = last / seconds
        figures["per_second_once_started"] = (last - first) / (last_time - first_time)
    return figures


def _memory(processes: Iterable[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total


def _run(scratch: str, method: Callable[[], Method]) -> list[tuple[float, int]]:
    """When each number of images was done."""
    captioning = Captioning(Inputs([f"{scratch}/in"]), method())
    counts: dict[int, float] = {}

    def count() -> None:
        while True:
            counts.setdefault(captioning.job.done, time.time())
            time.sleep(0.1)

    threading.Thread(target=count, daemon=True).start()
    captioning.write(f"{scratch}/out")
    return [(moment, done) for done, moment in counts.copy().items() if done]
