"""A replica's threads. Each kind of work has its own, so a slow kind holds up no other."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from raycap.models.decoding import Decoding
from raycap.models.images import Pixels, decode
from raycap.serve.batching import Batcher
from raycap.serve.refusals import BusyError
from raycap.serve.served import BATCH, Described, Served

MOST_REQUESTS = 64  # being worked on or waiting for it, in one replica

_Kind = tuple[Served, Decoding, bool]


class Lane:
    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads)

    async def __call__[**Arguments, Result](
        self, work: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        return await asyncio.wrap_future(self._pool.submit(work, *args, **kwargs))


class Workers:
    def __init__(self, on_batch: Callable[[int], None]) -> None:
        self._images, self._captions = Lane(4), Lane(4)
        self.searches, self.matches, self.thumbnails = Lane(4), Lane(2), Lane(2)
        self.describe = Batcher(self._describe, BATCH)
        self._on_batch, self._requests = on_batch, 0

    @contextmanager
    def admitted(self) -> Iterator[None]:
        """Enter once the upload is in, so that slow clients take no places."""
        if self._requests >= MOST_REQUESTS:
            raise BusyError
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1

    async def decode(self, data: bytes) -> Pixels:
        """Before it joins a batch, so that a bad image fails alone."""
        return await self._images(decode, data)

    async def _describe(self, kind: _Kind, images: list[Pixels]) -> list[Described]:
        served, decoding, attention = kind
        self._on_batch(len(images))
        return await self._captions(served.describe, images, decoding, attention)
