"""A pool of Ray Data actors that each hold a model: one for each GPU, or else for each core."""

import logging
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa
import ray.data
from ray.exceptions import RayError, RayTaskError

from raycap.models.errors import RaycapError
from raycap.pipelines import cluster, patience
from raycap.pipelines.feed import Feed, as_row, beside_the_driver, drain, from_rows
from raycap.pipelines.progress import progress

log = logging.getLogger(__name__)

Step = Callable[[Any], Any]

_AHEAD = 6  # blocks for each actor: enough waiting work for the autoscaler to see
_ATTEMPTS = 10  # at a block whose process dies
_RESTARTS = 3  # of the whole pool, with no block finished in between
_DYING = "Ray's workers keep dying, perhaps for want of memory. Check the cluster, and run again."


class Loader(NamedTuple):
    """What readies a block for an actor: at first, and after a process has died over it."""

    load: Step
    reload: Step


def through_pool[Block](
    blocks: Iterable[Block], start: Callable[[], Step], loader: Loader | None = None, most: int = 0
) -> Generator[tuple[Block, Any]]:
    """Each block, exactly once, with what an actor's `start()` made of it.

    `most` bounds the pool, which otherwise grows with the cluster.
    """
    restarts = 0
    with cluster.connect(), closing(Feed(blocks, lambda: _AHEAD * (_slots() + 1))) as feed:
        while True:
            try:
                for number, result in _results(feed.new_desk(), start, loader, most):
                    if number in feed.unfinished:
                        restarts = 0
                        yield feed.finish(number), result
            except RayError as error:
                cause = getattr(error, "cause", error)
                if isinstance(error, RayTaskError) and not isinstance(cause, RayError):
                    raise
                if (restarts := restarts + 1) > _RESTARTS:
                    raise RaycapError(_DYING) from error
                log.warning(f"Ray lost work ({type(cause).__name__}), so it is being done again.")
            else:
                if feed.failure:
                    raise feed.failure
                assert not feed.unfinished
                return


def map_blocks(label: str, blocks: Sequence[pa.Table], start: Callable[[], Step]) -> Iterator[Any]:
    """The results for blocks at hand, with a progress bar."""
    with progress(label, sum(map(len, blocks))) as advance:
        for block, result in through_pool(blocks, start, most=len(blocks)):
            yield result
            advance(len(block))


def _slots() -> int:
    return cluster.gpus() or sum(cluster.node_cpus()) or 1


def _results(
    desk: Any, start: Callable[[], Step], loader: Loader | None, most: int
) -> Iterator[tuple[int, Any]]:
    whole: dict[str, Any] = {"batch_size": 1, "batch_format": "pyarrow"}
    data: Any = ray.data.from_arrow(pa.table({"start": [0]}))
    data.context.target_max_block_size = 1  # so that each row is passed on at once, and alone
    data.context.memory_usage_poll_interval_s = None  # which takes over 1% of each actor's time
    # The feed bounds what is under way. Ray's own bound on a task's output would let the source
    # give only 20 blocks a second, however large the cluster.
    data.context.op_resource_reservation_enabled = False
    data.context._max_num_blocks_in_streaming_gen_buffer = None
    data = data.map_batches(drain, fn_args=[desk], **whole, **beside_the_driver())
    gpus, seconds = cluster.gpus(), patience.allowed()
    if gpus and loader:  # a GPU outruns one core's decoding, so that stage scales by itself
        data = data.map_batches(_Task(desk, seconds, loader).run, num_cpus=1, **whole)
    size = min(_slots(), most or _slots())
    data = data.map_batches(
        _Task,
        fn_constructor_args=[desk, seconds, None if gpus else loader, start],
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=size, max_size=most or None),
        num_cpus=0 if gpus else 1,
        num_gpus=1 if gpus else 0,
        runtime_env={"env_vars": cluster.TORCH_ENV},
        **whole,
    )
    for rows in data.iter_batches(prefetch_batches=0, **whole):
        yield from from_rows(rows)


class _Task:
    def __init__(
        self,
        desk: Any,
        seconds: float,
        loader: Loader | None,
        start: Callable[[], Step] | None = None,
    ) -> None:
        self.desk, self.seconds, self.loader = desk, seconds, loader
        self.work = start and cache(start)  # at the first block, where Ray hands on its failure

    def __call__(self, rows: pa.Table) -> Iterator[pa.Table]:
        for number, value in from_rows(rows):
            attempt = ray.get(self.desk.attempt.remote("work" if self.work else "load", number))
            if attempt > _ATTEMPTS:
                raise RaycapError(_DYING)
            with patience.waiting(self.seconds):
                if self.loader:
                    value = (self.loader.load if attempt == 1 else self.loader.reload)(value)
                value = self.work()(value) if self.work else value
            yield as_row(number, pickle.dumps(value))

    run = __call__  # Ray Data takes a function for a task, and a class for an actor
