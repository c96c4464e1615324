import pytest
from ray import serve

from raycap.models.errors import RaycapError
from raycap.serve import listeners
from raycap.serve.access import KEY
from raycap.serve.deployment import Plan, application
from support.command import raycap


@pytest.mark.parametrize(
    ("cpus", "gpus", "plan"),
    [
        ([1], 0, (1, 0, 1)),
        ([2], 0, (1, 0, 2)),
        ([0], 0, (1, 0, 1)),
        ([0, 2, 16, 16], 0, (4, 0, 8)),
        ([16], 2, (1, 0.25, 8)),
        ([2], 1, (1, 0.25, 2)),
    ],
)
def test_replicas_share_out_the_cluster(cpus, gpus, plan):
    assert Plan.for_nodes(cpus, gpus) == plan


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_beyond_loopback_neither_the_command_nor_a_config_starts_without_a_key(host, monkeypatch):
    monkeypatch.setenv(KEY, " ")
    assert KEY in raycap("serve", "--host", host, "--model", "none", status=2).stderr

    monkeypatch.setattr(listeners, "proxy_address", lambda: (host, 8000))
    with pytest.raises(RaycapError, match=KEY):
        application({"model": "starter"})
    monkeypatch.setenv(KEY, "secret")
    assert isinstance(application({"model": "starter"}), serve.Application)


def test_a_misspelled_argument_is_refused():
    with pytest.raises(RaycapError, match="not modle"):
        application({"modle": "starter"})
