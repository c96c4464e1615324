"""The service for as long as a command runs.

This process follows the registry and hands each version to the keeper, so the cluster needs
neither its files nor its credentials.
"""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from ray import serve
from ray._common.network_utils import build_address
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.schema import ApplicationStatus

from raycap.models import text
from raycap.models.errors import RaycapError
from raycap.pipelines import cluster, reach
from raycap.pipelines.index.store import Index
from raycap.pipelines.ports import HOST
from raycap.serve import listeners, proxy
from raycap.serve.access import Access
from raycap.serve.deployment import KEEPER, bind, check_port
from raycap.serve.following import Source
from raycap.serve.keeper import CHECK_IN_SECONDS, Release, State

log = logging.getLogger(__name__)

_APPLICATION = "raycap"
_REQUEST_SECONDS = 60


class Server(NamedTuple):
    url: str
    version: str  # that it started with


@contextmanager
def serving(
    source: Source,
    index: Index,
    port: int,
    host: str = HOST,
    fewest: int = 1,
    most: int | None = None,
) -> Iterator[Server]:
    """Serve inside the block, with from `fewest` to `most` replicas."""
    Access.from_environment().check_host(host)
    if most and most < fewest:
        raise RaycapError("--max-replicas must be at least --min-replicas.")
    if not os.environ.get("RAY_ADDRESS"):
        check_port(port, host)  # before the seconds that Ray takes to start
    courier = _Courier()
    with ExitStack() as stack:
        stack.callback(source.follow(courier.take).set)
        if index.edition():
            text.WEIGHTS.fetch()
        stack.enter_context(cluster.connect())
        if os.environ.get("RAY_ADDRESS") and index.edition():
            reach.check_storage(index.address)
        url = stack.enter_context(_proxy(host, port))
        target = serve.RunTarget(bind(None, index, fewest, most), _APPLICATION)
        stack.callback(serve.delete, _APPLICATION, _blocking=False)
        serve.run_many([target], wait_for_applications_running=False)
        version = _wait_until_ready(courier)
        stack.callback(courier.keep_delivering(version).set)
        yield Server(url, version)


@contextmanager
def _proxy(host: str, port: int) -> Iterator[str]:
    """Ray Serve's HTTP proxy, which keeps its own address if it runs already. Gives its URL."""
    if address := listeners.proxy_address():
        for name, other in serve.status().applications.items():
            if name == _APPLICATION and other.status != ApplicationStatus.DELETING:
                raise RaycapError("This cluster serves raycap already. `serve shutdown` stops it.")
        if address != (host, port):
            log.warning("Ray Serve runs here already, on %s.", build_address(*address))
        yield f"http://{build_address(*address)}"
        return
    check_port(port, host)
    serve.start(
        proxy_location="HeadOnly",
        http_options={"host": host, "port": port, "request_timeout_s": _REQUEST_SECONDS},
        controller_options={"runtime_env": {"env_vars": proxy.ENV}},
        logging_config={"enable_access_log": False},
    )
    try:
        yield f"http://{build_address(host, port)}"
    finally:
        if serve.status().applications.keys() <= {_APPLICATION}:
            serve.shutdown()


def _wait_until_ready(courier: _Courier) -> str:
    while True:
        state, status = courier.deliver(), serve.status().applications[_APPLICATION]
        if state and state.proven and status.status == ApplicationStatus.RUNNING:
            return state.proven
        if state and state.fault:
            raise RaycapError(f"Can't load {state.wanted}: {state.fault}")
        if status.status == ApplicationStatus.DEPLOY_FAILED:
            raise RuntimeError("\n".join(part.message for part in status.deployments.values()))
        time.sleep(0.2)


class _Courier:
    """Takes the latest release to the keeper, again if that has restarted."""

    release: Release

    def take(self, release: Release) -> None:
        self.release = release

    def deliver(self) -> State | None:
        """None while the keeper is away."""
        try:
            state: State = self._keeper.state.remote().result(timeout_s=5)
            if state.wanted != self.release.version:
                self._keeper.offer.remote(self.release).result(timeout_s=60)
        except RayError, RayServeException, TimeoutError:
            return None
        return state

    @cached_property
    def _keeper(self) -> Any:
        return serve.get_deployment_handle(KEEPER, _APPLICATION)

    def keep_delivering(self, version: str) -> threading.Event:
        """From a thread, until the event is set. It tells how each rollout goes."""
        stopped = threading.Event()

        def run(told: State) -> None:
            while not stopped.wait(CHECK_IN_SECONDS):
                if (state := self.deliver()) and state.proven:
                    if state.proven != told.proven:
                        log.info("Now serving %s.", state.proven)
                    if state.fault and state.fault != told.fault:
                        log.warning(
                            f"Can't load {state.wanted}, so it is not served: {state.fault}"
                        )
                    told = state

        threading.Thread(target=run, args=[State(version, version, None)], daemon=True).start()
        return stopped
