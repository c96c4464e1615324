"""One replica of the service: the API, with its model and its index warm."""

import asyncio
import logging
from typing import Any, cast

import ray
import torch
from fastapi import FastAPI
from ray import serve

from raycap.pipelines.index.search import Options, Searcher
from raycap.pipelines.index.store import Index
from raycap.serve import listeners
from raycap.serve.access import Access
from raycap.serve.api import build_api
from raycap.serve.keeper import Keeper
from raycap.serve.rollout import Rollout
from raycap.serve.served import BLANK

log = logging.getLogger(__name__)


class _Remote:
    """A deployment's handle, called as the object itself would be."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def __getattr__(self, method: str) -> Any:
        return getattr(self._handle, method).remote


@serve.ingress()
class CaptionService:
    async def __init__(self, keeper: Any, index: Index, access: Access) -> None:  # type: ignore[misc]
        listeners.listen_on_the_nodes_address()
        listeners.check_proxy(access)
        cpus = ray.get_runtime_context().get_assigned_resources().get("CPU", 1)
        torch.set_num_threads(max(int(cpus), 1))
        rollout, searcher = Rollout(cast(Keeper, _Remote(keeper))), Searcher(index)
        await rollout.start()
        await asyncio.to_thread(_warm, searcher)
        self.api = build_api(rollout, searcher, access)
        self.following = asyncio.create_task(rollout.follow())

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self.api


def _warm(searcher: Searcher) -> None:
    try:
        if searcher.index.edition():
            searcher.by_text("a photo", Options())
            searcher.by_image(BLANK, Options())
    except Exception:  # captions don't need the index
        log.exception("Can't search %s yet.", searcher.index.address)
