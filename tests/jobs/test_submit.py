"""What `submit` settles before any job starts. See also end_to_end/test_stack.py."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer import Context
from typer.main import get_command

from raycap.jobs.cli import application
from raycap.jobs.invocation import Invocation
from raycap.jobs.submit import Survey, settings_for
from raycap.models.errors import RaycapError
from raycap.pipelines.shipping import settings_to_pass
from support.command import raycap

pytestmark = pytest.mark.usefixtures("home")

ROOT = get_command(application())
REMOTE = {"RAYCAP_STORAGE": "s3://bucket/raycap", "MLFLOW_TRACKING_URI": "https://mlflow.example"}


def read(folder, *words):
    invocation = Invocation(folder)
    invocation.read(Context(ROOT), list(words))
    return invocation


def test_paths_become_absolute_and_recipes_go_along(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.toml").write_text("epochs = 1")
    (tmp_path / "job").mkdir()
    (tmp_path / "data").mkdir()
    words = "run data s3://b/data coco --model-name data --recipe=mine.toml --recipe mgru"
    found = read(tmp_path / "job", *words.split(), "--from", "bundle", "--json")
    assert found.paths == [f"{tmp_path}/data", f"{tmp_path}/bundle"]
    assert " ".join(found.words) == (
        f"run --recipe 0/mine.toml --recipe mgru --from {tmp_path}/bundle --model-name data "
        f"--json -- {tmp_path}/data s3://b/data coco"
    )
    assert (tmp_path / "job" / "0" / "mine.toml").read_text() == "epochs = 1"
    assert read(tmp_path, "export", "out", "--no-encoder", "--model", "starter").words == [
        *("export", "--model", "starter", "--no-encoder", "--", f"{tmp_path}/out")
    ]


@given(st.text(min_size=1))
def test_a_query_stays_the_same_text(query):
    name, *rest = read(None, "search", "--index", "photos", "--", query).words
    assert ROOT.commands[name].make_context(name, rest).params["text"] == query


@pytest.mark.parametrize(
    ("words", "message"),
    [("train", "Missing argument"), ("run x --epoch 2", "--epochs"), ("ls", "no command")],
)
def test_a_mistake_in_the_command_is_told_before_any_cluster_is_called(words, message):
    done = raycap("submit", "--address", "127.0.0.1:9", "--", *words.split(), status=2)
    assert message in done.stderr
    assert done.stderr.count("\n") == 1


def passed(monkeypatch, variables, **found):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return settings_for(Survey(**found), settings_to_pass())


def test_settings_are_passed_on_but_keys_are_not(monkeypatch):
    keys = {"AWS_SECRET_ACCESS_KEY": "secret", "MLFLOW_TRACKING_TOKEN": "secret"}
    assert passed(monkeypatch, REMOTE | keys, own=list(REMOTE)) == REMOTE


def test_the_defaults_work_where_the_nodes_share_the_home(monkeypatch, home):
    assert passed(monkeypatch, {}) == {
        "RAYCAP_STORAGE": str(home),
        "MLFLOW_TRACKING_URI": f"sqlite:///{home}/mlflow.db",
    }


@pytest.mark.parametrize("unset", REMOTE)
def test_a_default_that_the_nodes_cannot_reach_is_refused(monkeypatch, home, unset):
    variables = {name: value for name, value in REMOTE.items() if name != unset}
    with pytest.raises(RaycapError, match=f"can reach .*{home}.* Set {unset} to"):
        passed(monkeypatch, variables, unreachable=[str(home)])
    assert settings_for(Survey([str(home)], own=[unset]), settings_to_pass()) == variables


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://me:secret@db/runs",
        "postgresql://db/runs?password=secret",
        "http://localhost:9",
    ],
)
def test_a_password_or_a_forwarded_port_gives_way_to_the_clusters_own(monkeypatch, uri):
    with pytest.raises(RaycapError, match="MLFLOW_TRACKING_URI") as refusal:
        passed(monkeypatch, REMOTE | {"MLFLOW_TRACKING_URI": uri}, unreachable=[uri])
    assert "secret" not in str(refusal.value)
    found = Survey([uri], own=list(REMOTE))
    assert settings_for(found, settings_to_pass()) == {
        "RAYCAP_STORAGE": os.environ["RAYCAP_STORAGE"]
    }
