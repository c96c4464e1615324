"""Times the server, alone and under load, beside the plain FastAPI endpoint that it replaces."""

import time
from collections.abc import Sequence

import httpx
import numpy as np
import torch

from raycap.jobs.bench.load import send_photos
from raycap.jobs.bench.servers import plain_server, raycap_server
from raycap.models.captioner import Captioner
from raycap.pipelines import cluster
from raycap.serve.deployment import Plan

_CLIENTS = 16
_SECONDS = 20  # of each load
_LONE_REQUESTS = 100


def bench_serve(files: Sequence[bytes]) -> dict[str, object]:
    """The clients share the machine with the servers."""
    with plain_server() as url:
        plain = _under_load(url, files)
    with raycap_server() as url:
        threads = Plan.for_nodes(cluster.node_cpus(), cluster.gpus()).cpus
        served, direct = _alone(url, files, threads)
        scaling, scaled = _under_load(url, files), _under_load(url, files)
    loads = {"plain_fastapi": plain, "raycap_scaling_up": scaling, "raycap": scaled}
    return {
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
