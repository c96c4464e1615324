"""A captioner that needs no CNN, for tests of the job around it."""

import os
import sys
import time
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from ray import cloudpickle

from raycap.pipelines import lease, stage, storage
from raycap.pipelines.offline import parts
from raycap.pipelines.offline.captioning import Captioning, Method
from raycap.pipelines.offline.inputs import Inputs

cloudpickle.register_pickle_by_value(sys.modules[__name__])


class Namer:
    """Names the first pixel's colour. In `signs`, it signs each block with its process id, and
    waits while a file `hold-N` is there and over N blocks are signed."""

    def __init__(self, signs=None):
        self.signs = signs

    def __call__(self, images):
        if self.signs:
            with Path(self.signs, "blocks").open("a") as file:
                file.write(f"{os.getpid()}\n")
            while held_back(self.signs):
                time.sleep(0.1)
        colours = [pixels.as_buffer()[:3].to_pybytes().hex() for pixels in images["pixels"]]
        return pa.table({"caption": colours, "score": [-1.0] * len(images)})


def signatures(signs):
    file = Path(signs, "blocks")
    return list(map(int, file.read_text().split())) if file.exists() else []


def held_back(signs):
    holds = [int(file.name.partition("-")[2]) for file in Path(signs).glob("hold-*")]
    return bool(holds) and len(signatures(signs)) > min(holds)


def job(*inputs, signs=None, model="colours", **options):
    method = Method(model, partial(Namer, signs and str(signs)))
    return Captioning(Inputs(list(map(str, inputs)), **options), method)


def rows(output):
    """As plain pyarrow reads them, in the order of their images."""
    system, path = storage.filesystem(str(output))
    return pq.read_table(path, filesystem=system).sort_by("image").to_pylist()


def main():
    source, output, signs = sys.argv[1:]
    parts.COMMIT_SECONDS, lease._SILENCE, stage.FEW = 0.2, 3, 256
    job(source, signs=signs).write(output)
