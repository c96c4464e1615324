"""The service as a Ray Serve application, and how it scales."""

import socket
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import ray
from ray import serve

from raycap.models.errors import RaycapError
from raycap.pipelines import cluster, settings
from raycap.pipelines.index.store import Index
from raycap.pipelines.ports import HOST
from raycap.serve import listeners
from raycap.serve.access import Access
from raycap.serve.following import Source
from raycap.serve.keeper import Keeper
from raycap.serve.refusals import RETRY_SECONDS
from raycap.serve.replica import CaptionService

KEEPER = "Keeper"
_GPU_SHARE = 0.25  # a replica decodes images on one core, so it can't keep a whole GPU busy
_MOST_THREADS = 4
_AUTOSCALING = {
    "target_ongoing_requests": 4,
    "metrics_interval_s": 1,
    "look_back_period_s": 4,
    "upscale_delay_s": 2,
    "downscale_delay_s": 30,
}
_QUIET = {"enable_access_log": False}  # it would keep every query, and the metrics count them


class Plan(NamedTuple):
    """One replica's share of the cluster, and how many such it has room for."""

    cpus: int = 1
    gpus: float = 0
    replicas: int = 1

    @classmethod
    def for_nodes(cls, cpus: list[int], gpus: int) -> Self:
        if gpus:
            return cls(1, _GPU_SHARE, min(int(gpus / _GPU_SHARE), sum(cpus)))
        # More threads answer a lone request sooner, and more replicas answer more of them.
        threads = min(max(max(cpus) // 4, 1), _MOST_THREADS)
        return cls(threads, 0, max(sum(count // threads for count in cpus), 1))


def application(args: Mapping[str, str]) -> serve.Application:
    """For Ray Serve's config files. `model` and `index` are as for `raycap serve`."""
    if unknown := args.keys() - {"model", "index"}:
        raise RaycapError(f"The application takes model and index, not {', '.join(unknown)}.")
    return bind(Source(args.get("model")), Index.named(args.get("index") or settings.MODEL_NAME))


def bind(
    source: Source | None, index: Index, fewest: int = 1, most: int | None = None
) -> serve.Application:
    """Without a `source`, the caller must offer releases to the keeper."""
    access = Access.from_environment()
    listeners.check_proxy(access)
    plan = Plan.for_nodes(cluster.node_cpus(), cluster.gpus()) if ray.is_initialized() else Plan()
    if fewest > plan.replicas:
        raise RaycapError(f"There is room for {plan.replicas} replicas. Lower --min-replicas.")
    limits = {"min_replicas": fewest, "max_replicas": most or plan.replicas}

    # Defined here, it is pickled by value, and so its process needn't import this module's torch.
    class KeeperReplica(Keeper):
        def __init__(self, source: Source | None) -> None:
            listeners.listen_on_the_nodes_address()
            super().__init__(source.follow if source else None)

    keeper: Any = serve.deployment(
        name=KEEPER,
        ray_actor_options={"num_cpus": 0},
        graceful_shutdown_wait_loop_s=0.1,
        max_ongoing_requests=1000,
        logging_config=_QUIET,
    )(KeeperReplica)
    service: Any = serve.deployment(
        ray_actor_options={
            "num_cpus": plan.cpus,
            "num_gpus": plan.gpus,
            "runtime_env": {"env_vars": cluster.TORCH_ENV},
        },
        autoscaling_config=_AUTOSCALING | limits,
        # A replica refuses work itself, and so can still tell its health and metrics.
        max_ongoing_requests=1000,
        max_queued_requests=64,  # in the proxy, while there is no replica
        backpressure_config={"retry_after_s": RETRY_SECONDS},
        health_check_period_s=2,
        graceful_shutdown_wait_loop_s=1,
        logging_config=_QUIET,
    )(CaptionService)
    bound: serve.Application = service.bind(keeper.bind(source), index, access)
    return bound


def check_port(port: int, host: str = HOST) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except (OSError, OverflowError) as error:
        raise RaycapError(
            f"Can't serve on port {port} of {host} ({error}). Choose another --port or --host."
        ) from None
