"""Dynamic batching with no wait: a lone request goes at once, and those that arrive while it
runs make the next batch.

`serve.batch` has one queue, so a slow request would hold up those with other options.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence


class Batcher[Kind: Hashable, Item, Result]:
    """Items of one kind share batches, which run in turn. Kinds don't wait for each other."""

    def __init__(
        self, run: Callable[[Kind, list[Item]], Awaitable[Sequence[Result]]], size: int
    ) -> None:
        self._run, self._size = run, size
        self._waiting: dict[Kind, list[tuple[Item, asyncio.Future[Result]]]] = {}
        self._tasks: dict[Kind, asyncio.Task[None]] = {}

    async def __call__(self, kind: Kind, item: Item) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(kind, []).append((item, future))
        if kind not in self._tasks:
            self._tasks[kind] = asyncio.create_task(self._drain(kind))
        return await future

    async def _drain(self, kind: Kind) -> None:
        # A future is done early when its client has hung up.
        while waiting := [entry for entry in self._waiting[kind] if not entry[1].done()]:
            batch, self._waiting[kind] = waiting[: self._size], waiting[self._size :]
            try:
                results = await self._run(kind, [item for item, _ in batch])
                for (_, future), result in zip(batch, results, strict=True):
                    if not future.done():
                        future.set_result(result)
            except Exception as error:  # noqa: BLE001 - each of the batch's callers raises it
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
        del self._waiting[kind], self._tasks[kind]
