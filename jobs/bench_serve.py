"""Times the server, alone and under load, beside the plain FastAPI endpoint that it replaces."""

import io
import multiprocessing
import os
import platform
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import httpx
import numpy as np
import torch
import uvicorn
from fastapi import FastAPI, Request
from PIL import Image

from raycap.jobs.load import send_photos
from raycap.models.bundle import STARTER, Bundle
from raycap.models.captioner import Captioner, FeatureCaptioner
from raycap.models.encoders import normalise, pool
from raycap.models.errors import RaycapError
from raycap.models.fusion import FeatureMaps
from raycap.models.hardware import CPU_FP32, Hardware
from raycap.models.images import SIDE, SUFFIXES
from raycap.pipelines import cluster
from raycap.pipelines.index.store import Index
from raycap.serve.access import KEY
from raycap.serve.deployment import HOST, Plan, free_port
from raycap.serve.following import Source
from raycap.serve.server import serving

_CLIENTS = 16
_SECONDS = 20  # of each load
_LONE_REQUESTS = 100


def bench_serve(photos: Path) -> dict[str, object]:
    """With the starter model, on a private Ray. The clients share the machine with the servers."""
    paths = sorted(path for path in photos.rglob("[!.]*") if path.suffix.lower() in SUFFIXES)
    if not (files := [path.read_bytes() for path in paths[:256]]):
        raise RaycapError(f"There are no images in {photos}. Name a folder of photos.")
    hardware = Hardware.detect()
    with _plain_fastapi() as url:
        plain = _under_load(url, files)
    with (
        tempfile.TemporaryDirectory() as nothing,
        patch.dict(os.environ, {KEY: "", "RAY_ADDRESS": ""}),
        serving(Source("starter"), Index(nothing), free_port()) as (url, _),
    ):
        threads = Plan.for_nodes(cluster.node_cpus(), cluster.gpus()).cpus
        served, direct = _alone(url, files, threads)
        scaling, scaled = _under_load(url, files), _under_load(url, files)
    loads = {"plain_fastapi": plain, "raycap_scaling_up": scaling, "raycap": scaled}
    return {
        "hardware": f"{os.cpu_count()} × {platform.machine()}, {hardware.device}, {hardware.dtype}",
        "lone_in_process_ms": float(np.median(direct)),
        "lone_over_http_ms": float(np.median(served)),
        "lone_overhead_ms": float(np.median(np.subtract(served, direct))),
        **{f"{name}_{key}": value for name in loads for key, value in loads[name].items()},
        "ratio_scaling_up": scaling["per_second"] / plain["per_second"],
        "ratio": scaled["per_second"] / plain["per_second"],
    }


def _under_load(url: str, files: Sequence[bytes]) -> dict[str, float]:
    started = time.perf_counter()
    answers = send_photos(url, files, _CLIENTS, lambda _: time.perf_counter() > started + _SECONDS)
    times = [1000 * answer.seconds for answer in answers if answer.status == 200]
    return {
        "per_second": len(times) / (time.perf_counter() - started),
        "p50_ms": float(np.percentile(times, 50)),
        "p99_ms": float(np.percentile(times, 99)),
        "failed": len(answers) - len(times),
    }


def _alone(url: str, files: Sequence[bytes], threads: int) -> tuple[list[float], list[float]]:
    """Milliseconds over HTTP and in this process, in turns, since a machine's speed drifts."""
    torch.set_num_threads(threads)
    captioner, served, direct = Captioner.load(), [], []
    captioner.caption(files[:1])
    with httpx.Client(trust_env=False, timeout=60) as http:
        for n in range(_LONE_REQUESTS):
            file, started = files[n % len(files)], time.perf_counter()
            http.post(f"{url}/v1/caption", content=file)
            answered = time.perf_counter()
            captioner.caption([file])
            served.append(1000 * (answered - started))
            direct.append(1000 * (time.perf_counter() - answered))
    return served, direct


@contextmanager
def _plain_fastapi() -> Iterator[str]:
    port = free_port()
    process = multiprocessing.get_context("spawn").Process(target=_serve_plainly, args=[port])
    process.start()
    try:
        with httpx.Client(transport=httpx.HTTPTransport(retries=9), trust_env=False) as http:
            http.get(f"http://{HOST}:{port}")  # waits until it listens
        yield f"http://{HOST}:{port}"
    finally:
        process.kill()
        process.join()


def _serve_plainly(port: int) -> None:
    """The same weights and beam search in fp32 on every core, warm, one request at a time."""
    bundle, app = Bundle.load(STARTER), FastAPI()
    cnn, decoder = bundle.backbone.load(), FeatureCaptioner(bundle, CPU_FP32)

    @torch.inference_mode()
    def describe(image: Image.Image) -> str:
        pixels = torch.from_numpy(np.array(image.convert("RGB").resize((SIDE, SIDE))))[None]
        maps = FeatureMaps(cnn)(normalise(cnn, pixels))
        return decoder(bundle.basis.reduce(pool(bundle.backbone.name, cnn, maps)))[0].text

    @app.post("/v1/caption")
    async def caption(request: Request) -> dict[str, str]:
        return {"caption": describe(Image.open(io.BytesIO(await request.body())))}

    describe(Image.new("RGB", (SIDE, SIDE)))
    uvicorn.run(app, host=HOST, port=port, log_level="error")
