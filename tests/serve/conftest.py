"""An index of real photos, the API in this process, and one real server that tests share."""

import asyncio
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest
from fastapi.testclient import TestClient

from raycap.models.bundle import STARTER, Bundle
from raycap.pipelines import champion, registry
from raycap.pipelines.index.search import Searcher
from raycap.pipelines.index.store import Index
from raycap.pipelines.ports import free_ports
from raycap.pipelines.tracking import Run
from raycap.serve.access import Access
from raycap.serve.api import build_api
from raycap.serve.following import Source
from raycap.serve.keeper import Keeper
from raycap.serve.rollout import Rollout
from support.command import raycap, running
from support.waiting import until


@pytest.fixture(scope="session")
def index(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("index") / "photos"
    raycap("index", next(iter(photos)).parent, "--index", folder, "--model", "starter")
    return Index(str(folder))


@pytest.fixture(scope="session")
def starter():
    """Warm, so that every other replica in this process finds its CNN loaded."""
    rollout = Rollout(Keeper(Source("starter").follow))
    asyncio.run(rollout.start())
    return rollout


@pytest.fixture(scope="session")
def broken():
    """A bundle that can be read, and fails only when it runs."""
    bundle = Bundle.load(STARTER)
    bundle.decoder.W_d.bias.data.fill_(float("nan"))
    return bundle


@pytest.fixture(scope="session")
def replica(starter, tmp_path_factory):
    """Makes a client of the API, as one replica serves it but without Ray."""
    nowhere = Index(str(tmp_path_factory.mktemp("none")))

    @contextmanager
    def client(index=nowhere, access=None, rollout=starter):
        api = build_api(rollout, Searcher(index), access or Access())
        with TestClient(api, "http://localhost") as http:
            yield http

    return client


@pytest.fixture(scope="session")
def server(index, broken):
    """`raycap serve` with a key. Version 1 is the champion, 2 writes three words, 3 is broken."""
    name, key, (port,), starter = "served", "open sesame", free_ports(1), Bundle.load(STARTER)
    bundles = {"long": starter, "short": starter.decoded_with(max_words=3), "broken": broken}
    versions = [
        registry.register(name, bundle, Run.find_or_create(name, tag, tag), tag, "default")
        for tag, bundle in bundles.items()
    ]
    champion.promote(versions[0])
    options = ["--model-name", name, "--index", index.address, "--port", port, "--max-replicas", 2]
    url, headers = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {key}"}
    with (
        running("serve", *options, RAYCAP_API_KEY=key) as command,
        httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120) as http,
    ):
        until(lambda: command.said("Serving"), 400)
        yield SimpleNamespace(
            command=command, versions=versions, url=url, key=key, headers=headers, http=http
        )
