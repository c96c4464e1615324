"""The captioner as a Ray Serve application."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import ray
import torch
from fastapi import FastAPI
from ray import serve

from raycap.models import text
from raycap.models.captioner import Caption
from raycap.models.errors import RaycapError
from raycap.models.images import SIDE, Pixels
from raycap.models.matcher import Matcher
from raycap.pipelines import cluster
from raycap.pipelines.catalogue import Model
from raycap.pipelines.index.search import Options, Searcher
from raycap.pipelines.index.store import Index
from raycap.serve.api import build_api
from raycap.serve.listeners import listen_on_the_nodes_address

HOST = "127.0.0.1"
_APPLICATION = "raycap"
_BATCH = 16
_MOST_THREADS = 8


@serve.deployment(max_ongoing_requests=2 * _BATCH)
@serve.ingress()
class CaptionService:
    def __init__(self, model: "ray.ObjectRef[Model]", index: Index, threads: int) -> None:
        listen_on_the_nodes_address()
        torch.set_num_threads(threads)
        self.version, bundle = ray.get(model)
        self.matcher, self.searcher = Matcher(bundle), Searcher(index)
        # Warm before traffic.
        self.matcher.captioner.caption_pixels([np.zeros((SIDE, SIDE, 3), np.uint8)])
        if index.edition():
            self.searcher.by_text("a photo", Options())

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_api(self.caption, self.version, self.matcher, self.searcher)

    # No wait: a lone request goes at once, and those that arrive meanwhile make the next batch.
    @serve.batch(max_batch_size=_BATCH, batch_wait_timeout_s=0)
    async def caption(self, images: list[Pixels]) -> list[Caption]:
        return await asyncio.to_thread(self.matcher.captioner.caption_pixels, images)


def check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise RaycapError(f"Can't serve on port {port} ({error}). Choose another --port.") from None


@contextmanager
def serving(model: Model, index: Index, port: int) -> Iterator[str]:
    """Serve `model` inside the block, which gets the server's address."""
    check_port(port)
    model.bundle.backbone.fetch()
    if index.edition():
        text.WEIGHTS.fetch()
    with cluster.connect():
        threads = min(max(cluster.node_cpus()), _MOST_THREADS)
        options = {
            "num_cpus": threads,
            "num_gpus": min(cluster.gpus(), 1),
            "runtime_env": {"env_vars": cluster.TORCH_ENV},
        }
        service = CaptionService.options(ray_actor_options=options)  # type: ignore[attr-defined]
        serve.start(http_options={"host": HOST, "port": port})
        try:
            serve.run(service.bind(ray.put(model), index, threads), name=_APPLICATION)
            yield f"http://{HOST}:{port}"
        finally:
            serve.delete(_APPLICATION, _blocking=False)
