"""What the replicas share: the version that they should serve, and one set of metrics.

It is off the requests' path, so they go on while it restarts. It imports no torch.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily

CHECK_IN_SECONDS = 1
_GONE_AFTER_SECONDS = 10
_SECONDS = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 0.75, 1, 1.5, 2.5, 5, 10, 30)


class Release(NamedTuple):
    version: str
    bundle: bytes  # pickled, as Ray would, so that only replicas need to open it


class Answered(NamedTuple):
    route: str
    status: int
    version: str
    seconds: float


class Report(NamedTuple):
    """From one replica, since its last."""

    replica: str
    version: str | None  # None while it starts
    faults: dict[str, str]  # why versions failed to load
    answers: Sequence[Answered] = ()
    batches: Sequence[int] = ()


class State(NamedTuple):
    wanted: str | None
    proven: str | None  # the last wanted one that a replica has loaded: others fall back on it
    fault: str | None  # why `wanted` failed to load


class Keeper:
    def __init__(self, follow: Callable[[Callable[[Release], None]], object] | None = None) -> None:
        """`follow` starts passing releases to its argument. Without it, they are offered."""
        self._wanted: Release | None = None
        self._proven: Release | None = None
        self._fault: str | None = None
        self._replicas: dict[str, tuple[str, float]] = {}  # each one's version, and when it said so
        self._metrics = _Metrics(self._versions)
        if follow:
            follow(self._want)

    def _want(self, release: Release) -> None:
        self._wanted, self._fault = release, None

    async def offer(self, release: Release) -> None:
        self._want(release)

    async def state(self) -> State:
        wanted, proven = (r.version if r else None for r in (self._wanted, self._proven))
        return State(wanted, proven, self._fault)

    async def release(self, version: str) -> Release | None:
        return next((r for r in (self._wanted, self._proven) if r and r.version == version), None)

    async def check_in(self, report: Report) -> State:
        self._metrics.count(report)
        if report.version:
            self._replicas[report.replica] = report.version, time.monotonic()
        if wanted := self._wanted:
            if report.version == wanted.version:
                self._proven = wanted
            self._fault = report.faults.get(wanted.version, self._fault)
        return await self.state()

    async def metrics(self) -> bytes:
        return prometheus.generate_latest(self._metrics.registry)

    def _versions(self) -> Counter[str]:
        recently = time.monotonic() - _GONE_AFTER_SECONDS
        self._replicas = {name: seen for name, seen in self._replicas.items() if seen[1] > recently}
        return Counter(version for version, _ in self._replicas.values())


class _Metrics:
    """Of the whole service, since a scrape reaches any one replica, and replicas come and go."""

    def __init__(self, versions: Callable[[], Counter[str]]) -> None:
        self.versions, self.registry = versions, prometheus.CollectorRegistry()
        self.requests = prometheus.Counter(
            "raycap_requests",
            "Requests answered.",
            ["route", "status", "model_version"],
            registry=self.registry,
        )
        self.errors = prometheus.Counter(
            "raycap_errors", "Answers of 400 or more.", ["route", "status"], registry=self.registry
        )
        self.seconds = prometheus.Histogram(
            "raycap_request_seconds",
            "Time from reaching a replica to being answered.",
            ["route"],
            buckets=_SECONDS,
            registry=self.registry,
        )
        self.batches = prometheus.Histogram(
            "raycap_batch_size",
            "Images captioned together.",
            buckets=(1, 2, 4, 8, 16),
            registry=self.registry,
        )
        self.registry.register(self)

    def count(self, report: Report) -> None:
        for route, status, version, seconds in report.answers:
            self.requests.labels(route, status, version).inc()
            self.seconds.labels(route).observe(seconds)
            if status >= 400:
                self.errors.labels(route, status).inc()
        for size in report.batches:
            self.batches.observe(size)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauge = GaugeMetricFamily(
            "raycap_replicas", "Replicas that serve each version.", labels=["model_version"]
        )
        for version, count in self.versions().items():
            gauge.add_metric([version], count)
        yield gauge
