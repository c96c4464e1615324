"""A pool of Ray Data actors that each hold a model: one for each GPU, or else for each core."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray.data

from raycap.pipelines import cluster
from raycap.pipelines.progress import progress


def pool_size(blocks: int) -> int:
    return min(cluster.gpus() or sum(cluster.node_cpus()), blocks)


def through_pool(
    data: ray.data.Dataset, size: int, actor: type, *arguments: Any
) -> Iterator[pa.Table]:
    """What `actor(*arguments)` makes of each block, as they finish."""
    gpus = cluster.gpus()
    yield from data.map_batches(
        actor,
        fn_constructor_args=arguments,
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=size, max_tasks_in_flight_per_actor=2),
        # A CPU actor keeps a core busy, but if it reserved all of it the reads would never run.
        num_cpus=0 if gpus else 0.5,
        num_gpus=1 if gpus else 0,
        runtime_env={"env_vars": cluster.TORCH_ENV},
    ).iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)


def map_blocks(
    label: str, blocks: Sequence[pa.Table], actor: type, *arguments: Any
) -> Iterator[pa.Table]:
    """The same for blocks at hand, with a progress bar. Without any, Ray is not started."""
    if not blocks:
        return
    with cluster.connect(), progress(label, sum(map(len, blocks))) as advance:
        data = ray.data.from_arrow(list(blocks))
        for block in through_pool(data, pool_size(len(blocks)), actor, *arguments):
            yield block
            advance(len(block))
