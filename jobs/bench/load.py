"""Bounded load on a server: clients that each send one photo after another."""

import asyncio
import time
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import NamedTuple

import aiohttp

_PATIENCE = aiohttp.ClientTimeout(total=120)


class Timed(NamedTuple):
    status: int
    version: str | None
    seconds: float


def send_photos(
    url: str,
    photos: Sequence[bytes],
    clients: int,
    enough: Callable[[list[Timed]], object],
    headers: dict[str, str] | None = None,
) -> list[Timed]:
    """The answers, in the order that they came. A request that gets none raises."""
    answers: list[Timed] = []
    queue = cycle(photos)

    async def client(session: aiohttp.ClientSession) -> None:
        while not enough(answers):
            started = time.perf_counter()
            async with session.post(f"{url}/v1/caption", data=next(queue)) as answer:
                version = (await answer.json()).get("model_version")
            answers.append(Timed(answer.status, version, time.perf_counter() - started))

    async def run() -> None:
        async with aiohttp.ClientSession(headers=headers, timeout=_PATIENCE) as session:
            await asyncio.gather(*(client(session) for _ in range(clients)))

    asyncio.run(run())
    return answers
