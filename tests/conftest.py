import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

ODD_NAME = '<img src=x onerror=alert(1)> it\'s "50%" & #1+é OR 1=1 --.jpg'

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The slow files come first, so that no process idles while another runs the last of them."""
    items.sort(key=lambda item: item.path.parent.name not in ("end_to_end", "serve"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")


def _require(found, reason):
    if not found:
        (pytest.fail if os.environ.get("RAYCAP_TEST_DATA") else pytest.skip)(reason)
    return found


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_user(tmp_path_factory):
    """No test may reach the developer's own models, cluster or cloud account."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
                patch.delenv(name)
        patch.delenv("RAYCAP_STORAGE", raising=False)
        patch.setenv("RAYCAP_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
        yield


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty RAYCAP_HOME."""
    monkeypatch.setenv("RAYCAP_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("RAYCAP_TEST_DATA")
    _require(folder and Path(folder).is_dir(), "RAYCAP_TEST_DATA names no folder of real photos")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def photos(real_data, tmp_path_factory):
    """Each with its captions. They are Flickr8k's test photos, which the starter has not seen."""
    from raycap.pipelines.data.prepare import captioned_files  # tests/models runs without it

    folder, source = tmp_path_factory.mktemp("photos"), real_data / "flickr"
    test = next(source.rglob("*testImages.txt")).read_text().split()[::80]
    captioned = {file.name: (file, own) for file, own in captioned_files(str(source)).items()}
    photos = {}
    for name, original in zip([ODD_NAME, *(f"{n}.jpg" for n in range(1, 12))], test, strict=False):
        file, photos[folder / name] = captioned[original]
        shutil.copy(file.address, folder / name)
    lines = (f"{p.name}#{n}\t{c}\n" for p in list(photos)[1:] for n, c in enumerate(photos[p]))
    (folder / "captions.txt").write_text("".join(lines))
    return photos


@pytest.fixture(scope="session")
def java():
    _require(shutil.which("java"), "Java is not installed")


@pytest.fixture(scope="session")
def chromium():
    return _require(shutil.which("chromium"), "Chromium is not installed")


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    """A real S3 server with an empty bucket, `photos`."""
    from support.s3 import Seaweed  # takes seconds to import

    _require(shutil.which("weed"), "SeaweedFS's `weed` is not installed")
    server = Seaweed(tmp_path_factory.mktemp("s3"), "photos")
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture(scope="session")
def s3_server(seaweed):
    """The variables that point a client at it."""
    return seaweed.variables
