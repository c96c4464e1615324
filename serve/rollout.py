"""Keeps a replica on the version that the keeper wants.

A new version is loaded beside the old one, in the same process, and then takes its place. So a
rollout needs no spare replica, which a small machine has no room for.
"""

import asyncio
import logging
import time
import uuid

from raycap.models.errors import RaycapError
from raycap.serve.keeper import CHECK_IN_SECONDS, Answered, Keeper, Report, State
from raycap.serve.served import Served

log = logging.getLogger(__name__)

_RETRY_SECONDS = 30  # for a version that failed to load
_PATIENCE_SECONDS = 10  # with a keeper that is restarting


class Rollout:
    served: Served  # from `start` on

    def __init__(self, keeper: Keeper) -> None:
        self._keeper, self._name = keeper, uuid.uuid4().hex
        self._version: str | None = None
        self._faults: dict[str, str] = {}
        self._retry_at = 0.0
        self.answers: list[Answered] = []  # these two go to the keeper's metrics
        self.batches: list[int] = []

    async def start(self) -> None:
        while self._version is None:
            state = await self._check_in()
            versions = [version for version in (state.wanted, state.proven) if version]
            if untried := [version for version in versions if version not in self._faults]:
                await self._load(untried[0])
            elif versions:
                raise RaycapError(f"Can't load {versions[0]}: {self._faults[versions[0]]}")
            else:
                await asyncio.sleep(0.2)

    async def follow(self) -> None:
        """For as long as the replica lives."""
        loading: asyncio.Task[None] | None = None
        while True:
            try:
                wanted = (await self._check_in()).wanted
            except Exception as error:  # noqa: BLE001 - requests don't need the keeper
                log.warning("Can't reach the keeper: %r", error)
                wanted = None
            due = wanted not in self._faults or time.monotonic() > self._retry_at
            if wanted and wanted != self._version and due and (not loading or loading.done()):
                loading = asyncio.create_task(self._load(wanted))
            await asyncio.sleep(CHECK_IN_SECONDS)

    async def metrics(self) -> bytes:
        await self._check_in()
        return await self._keeper.metrics()

    async def _check_in(self) -> State:
        report = Report(self._name, self._version, self._faults, self.answers, self.batches)
        self.answers, self.batches = [], []
        async with asyncio.timeout(_PATIENCE_SECONDS if self._version else None):
            return await self._keeper.check_in(report)

    async def _load(self, version: str) -> None:
        try:
            if release := await self._keeper.release(version):
                self.served = await asyncio.to_thread(Served, release)
                self._version = version
                self._faults.pop(version, None)
        except Exception as error:  # whatever is wrong with it, the old version goes on
            log.exception("Can't load %s.", version)
            self._faults[version] = str(error)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
