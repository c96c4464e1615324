"""The two servers that benchmarks compare, each with the starter model and on loopback."""

import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import httpx
import uvicorn
from fastapi import FastAPI, Request

from raycap.models.plain import PlainCaptioner
from raycap.pipelines.index.store import Index
from raycap.pipelines.ports import HOST, free_ports
from raycap.serve.access import KEY
from raycap.serve.following import Source
from raycap.serve.server import serving


@contextmanager
def raycap_server(index: Index | None = None) -> Iterator[str]:
    with (
        tempfile.TemporaryDirectory() as nothing,
        patch.dict(os.environ, {KEY: "", "RAY_ADDRESS": ""}),
        serving(Source("starter"), index or Index(nothing), free_ports(1)[0]) as server,
    ):
        yield server.url


@contextmanager
def plain_server() -> Iterator[str]:
    """FastAPI around the plain script, answering one request at a time on every core."""
    (port,) = free_ports(1)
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
    app, captioner = FastAPI(), PlainCaptioner.starter()

    @app.post("/v1/caption")
    async def caption(request: Request) -> dict[str, str]:
        return {"caption": captioner.one(await request.body())}

    uvicorn.run(app, host=HOST, port=port, log_level="error")
