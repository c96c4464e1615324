"""How the driver hands blocks to Ray Data while it is still finding them.

Ray Data plans all its reads before it starts one. So a pool's source is a single task, which
passes on whatever the driver puts on a desk. The desk lives and dies with the driver's node.
"""

import asyncio
import pickle
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

import pyarrow as pa
import ray
from ray.exceptions import RayError

_Item = tuple[int, bytes] | None  # a block and its number, or the end


def beside_the_driver() -> dict[str, Any]:
    node = ray.get_runtime_context().get_node_id()
    return {"num_cpus": 0, "label_selector": {"ray.io/node-id": node}}


def as_row(number: int, pickled: bytes) -> pa.Table:
    return pa.table({"number": [number], "value": [pickled]})


def from_rows(rows: pa.Table) -> Iterator[tuple[int, Any]]:
    return ((row["number"], pickle.loads(row["value"])) for row in rows.to_pylist())


class _Desk:
    def __init__(self) -> None:
        # By position, because a large item arrives later than a small one sent after it.
        self._items: dict[int, asyncio.Future[_Item]] = defaultdict(asyncio.Future)
        self._attempts: Counter[tuple[str, int]] = Counter()

    async def put(self, position: int, item: _Item, finished: list[int]) -> None:
        self._items[position].set_result(item)
        for key in [key for key in self._attempts if key[1] in finished]:
            del self._attempts[key]

    async def get(self, position: int) -> _Item:
        await self._items[position]
        return self._items.pop(position).result()

    async def attempt(self, task: str, number: int = -1) -> int:
        """Which attempt this is. Ray runs a task again whenever its process dies, and for ever."""
        self._attempts[task, number] += 1
        return self._attempts[task, number]


def drain(_: pa.Table, desk: Any) -> Iterator[pa.Table]:
    if ray.get(desk.attempt.remote("drain")) > 1:
        raise RayError("the source can't be replayed")
    for position in count():
        if (item := ray.get(desk.get.remote(position))) is None:
            return
        yield as_row(*item)


class Feed[Block]:
    """Takes blocks only as there is room, and keeps each until its result is in."""

    def __init__(self, blocks: Iterable[Block], room: Callable[[], int]) -> None:
        self.unfinished: dict[int, Block] = {}
        self.failure: BaseException | None = None
        self._finished: list[int] = []  # since the desk last heard
        self._changed = threading.Condition()
        self._desk: Any = None
        self._ended = False
        threading.Thread(target=self._fill, args=[blocks, room], daemon=True).start()

    def new_desk(self) -> Any:
        """With every unfinished block on it."""
        with self._changed:
            self._clear_desk()
            self._desk = ray.remote(_Desk).options(**beside_the_driver()).remote()
            self._positions = count()
            for number in self.unfinished:
                self._offer(number)
            if self._ended:
                self._offer(None)
            return self._desk

    def finish(self, number: int) -> Block:
        with self._changed:
            self._finished.append(number)
            self._changed.notify()
            return self.unfinished.pop(number)

    def close(self) -> None:
        with self._changed:
            self._clear_desk()
            self._ended = True
            self._changed.notify()

    def _fill(self, blocks: Iterable[Block], room: Callable[[], int]) -> None:
        most = 0
        try:
            for number, block in enumerate(blocks):
                most = most if number % 16 else room()
                with self._changed:
                    while len(self.unfinished) >= most and not self._ended:
                        self._changed.wait()
                    if self._ended:
                        return
                    self.unfinished[number] = block
                    self._offer(number)
        except BaseException as error:  # noqa: BLE001 - the pool raises it, in the caller's thread
            self.failure = error
        with self._changed:
            self._ended = True
            self._offer(None)

    def _offer(self, number: int | None) -> None:
        if self._desk is not None:
            item = None if number is None else (number, pickle.dumps(self.unfinished[number]))
            self._desk.put.remote(next(self._positions), item, self._finished)
            self._finished = []

    def _clear_desk(self) -> None:
        if self._desk is not None:
            ray.kill(self._desk)
        self._desk = None
