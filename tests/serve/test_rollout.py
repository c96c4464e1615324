"""A keeper and its replicas, in this process."""

import asyncio
import pickle
from dataclasses import replace

import pytest

from raycap.models.backbone import Backbone
from raycap.models.bundle import STARTER, Bundle
from raycap.models.encoders import ENCODERS
from raycap.models.errors import RaycapError
from raycap.pipelines import catalogue
from raycap.serve import following, rollout
from raycap.serve.following import Source
from raycap.serve.keeper import Keeper, Release
from raycap.serve.rollout import Rollout
from support.waiting import until

pytestmark = pytest.mark.usefixtures("starter")


def release(version, broken=False):
    bundle = Bundle.load(STARTER)
    if broken:
        bundle.decoder.W_d.bias.data.fill_(float("nan"))
    return Release(version, pickle.dumps(bundle))


async def eventually(condition):
    await asyncio.to_thread(until, condition, 60)


def test_a_version_that_fails_to_load_leaves_old_and_new_replicas_on_the_last_good_one(monkeypatch):
    monkeypatch.setattr(rollout, "CHECK_IN_SECONDS", 0.02)

    async def main():
        keeper = Keeper()
        old, new = Rollout(keeper), Rollout(keeper)
        await keeper.offer(release("1"))
        await old.start()
        follows = asyncio.create_task(old.follow())
        await eventually(lambda: asyncio.run(keeper.state()).proven)

        await keeper.offer(release("2", broken=True))
        await eventually(lambda: asyncio.run(keeper.state()).fault)
        await new.start()
        assert (old.served.version, new.served.version) == ("1", "1")

        await keeper.offer(release("3"))
        await eventually(lambda: old.served.version == "3")
        follows.cancel()

    asyncio.run(main())


def test_a_replica_with_nothing_to_fall_back_on_says_why():
    keeper = Keeper(lambda offer: offer(release("1", broken=True)))
    with pytest.raises(RaycapError, match="Can't load 1"):
        asyncio.run(Rollout(keeper).start())


def test_the_starter_serves_until_there_is_a_champion_however_the_registry_fails(monkeypatch, home):
    answers = iter([None, ConnectionError(), "missing", None, str(STARTER)])

    def current_version(*_):
        if isinstance(answer := next(answers, str(STARTER)), Exception):
            raise answer
        return answer

    monkeypatch.setattr(catalogue, "current_version", current_version)
    for name in ("POLL_SECONDS", "_RETRY_SECONDS"):
        monkeypatch.setattr(following, name, 0.01)
    offered = []
    stop = Source().follow(offered.append)
    until(lambda: len(offered) > 1, 60)
    stop.set()
    assert [release.version for release in offered] == ["starter", str(STARTER)]


def test_an_exported_models_cnn_travels_with_it(monkeypatch):
    bundle = Bundle.load(STARTER)
    name = bundle.backbone.name
    exported = replace(bundle, backbone=Backbone(name, copy=ENCODERS[name].weights.fetch()))
    monkeypatch.setattr(Bundle, "load", lambda folder: exported)
    offered = []
    Source("export").follow(offered.append)
    backbone = pickle.loads(offered[0].bundle).backbone
    assert (backbone.copy, backbone.identity) == (None, bundle.backbone.identity)
