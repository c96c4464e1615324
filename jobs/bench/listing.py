"""Times the offline job around its model: one-pixel images and no CNN, then the same job again."""

import io
import sys
import tempfile
import threading
import time

import pyarrow as pa
from PIL import Image

from raycap.pipelines.offline.captioning import Captioning, Method
from raycap.pipelines.offline.inputs import Inputs
from raycap.pipelines.stage import Worker


def bench_listing(count: int) -> dict[str, object]:
    from raycap.jobs.bench import photos, processes  # the job itself has no use for torch

    Image.new("RGB", (1, 1)).save(pixel := io.BytesIO(), "BMP")
    with tempfile.TemporaryDirectory() as scratch:
        photos.copies(f"{scratch}/in", [pixel.getvalue()], count)
        began = time.time()
        first, again = (processes.python(__name__, scratch, home=scratch) for _ in range(2))
    return {
        "images": count,
        "first_result_seconds": float(first.output.split()[-1]) - began,
        "seconds": first.seconds,
        "driver_gb": first.driver_gb,
        "seconds_again": again.seconds,
        "driver_gb_again": again.driver_gb,
    }


def _start_trivial() -> Worker:
    return lambda images: pa.table({"caption": images["digest"]})


def _run(scratch: str) -> None:
    """Prints when the first result came."""
    captioning = Captioning(Inputs([f"{scratch}/in"]), Method("trivial", _start_trivial))
    waiting = [time.time()]

    def watch() -> None:
        while not captioning.job.done:
            waiting[0] = time.time()
            time.sleep(0.1)

    threading.Thread(target=watch, daemon=True).start()
    captioning.write(f"{scratch}/out")
    print(waiting[0])


if __name__ == "__main__":
    _run(sys.argv[1])
