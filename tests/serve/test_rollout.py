"""A keeper and its replicas, in this process."""

import asyncio
import pickle
from dataclasses import replace

import pytest

from raycap.models.backbone import Backbone
from raycap.models.bundle import STARTER, Bundle
from raycap.models.encoders import ENCODERS
from raycap.models.errors import RaycapError
from raycap.pipelines import champion, registry
from raycap.pipelines.tracking import Run
from raycap.serve import following, rollout
from raycap.serve.following import Source
from raycap.serve.keeper import Keeper, Release
from raycap.serve.rollout import Rollout
from support import tiny
from support.waiting import until

pytestmark = pytest.mark.usefixtures("starter")


def release(version, bundle=None):
    return Release(version, pickle.dumps(bundle or Bundle.load(STARTER)))


async def eventually(condition):
    await asyncio.to_thread(until, condition, 60)


def test_a_version_that_fails_to_load_leaves_old_and_new_replicas_on_the_last_good_one(
    monkeypatch, broken
):
    monkeypatch.setattr(rollout, "CHECK_IN_SECONDS", 0.02)

    async def main():
        keeper = Keeper()
        old, new = Rollout(keeper), Rollout(keeper)
        await keeper.offer(release("1"))
        await old.start()
        follows = asyncio.create_task(old.follow())
        await eventually(lambda: asyncio.run(keeper.state()).proven)

        await keeper.offer(release("2", broken))
        await eventually(lambda: asyncio.run(keeper.state()).fault)
        await new.start()
        assert (old.served.version, new.served.version) == ("1", "1")

        await keeper.offer(release("3"))
        await eventually(lambda: old.served.version == "3")
        follows.cancel()

    asyncio.run(main())


def test_a_replica_with_nothing_to_fall_back_on_says_why(broken):
    keeper = Keeper(lambda offer: offer(release("1", broken)))
    with pytest.raises(RaycapError, match="Can't load 1"):
        asyncio.run(Rollout(keeper).start())


def test_the_first_champion_follows_the_starter_once_the_registry_is_back(
    home, monkeypatch, caplog
):
    for name in ("POLL_SECONDS", "_RETRY_SECONDS"):
        monkeypatch.setattr(following, name, 0.1)
    run = Run.find_or_create("raycap", "first", "first")
    version, offered = registry.register("raycap", tiny.bundle(), run, "first", "default"), []
    monkeypatch.setattr(Backbone, "fetch", lambda self: None)
    stop = Source().follow(offered.append)
    try:
        with monkeypatch.context() as outage:
            outage.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
            outage.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")
            until(lambda: "Can't follow the registry" in caplog.text, 120)
        champion.promote(version)
        until(lambda: len(offered) > 1, 120)
    finally:
        stop.set()
    assert [release.version for release in offered] == ["starter", "models:/raycap/1"]


def test_an_exported_models_cnn_travels_with_it(monkeypatch):
    bundle = Bundle.load(STARTER)
    name = bundle.backbone.name
    exported = replace(bundle, backbone=Backbone(name, copy=ENCODERS[name].weights.fetch()))
    monkeypatch.setattr(Bundle, "load", lambda folder: exported)
    offered = []
    Source("export").follow(offered.append)
    backbone = pickle.loads(offered[0].bundle).backbone
    assert (backbone.copy, backbone.identity) == (None, bundle.backbone.identity)
