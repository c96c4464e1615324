"""`raycap caption` with the starter, as a user runs it."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from raycap.models.errors import RaycapError
from raycap.pipelines import storage
from support.colours import job
from support.command import raycap


def test_a_handful_needs_no_ray_or_mlflow_and_prints_what_it_stores(home, tmp_path, real_data):
    folder, output = tmp_path / "photos", tmp_path / "out"
    folder.mkdir()
    for name, photo in zip("abc", sorted((real_data / "photos").iterdir()), strict=False):
        shutil.copy(photo, folder / f"{name}.jpg")
    (folder / "d.jpg").write_bytes(b"")

    done = raycap("caption", folder, "--json", "--top", 2, "--verbose", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"torch", "ray", "mlflow", "boto3"} == {"torch"}

    raycap("caption", folder, "--output", output, "--embedding", "--top", 2)
    frame = pd.read_parquet(output)
    printed = pd.DataFrame(map(json.loads, done.stdout.splitlines()))
    columns = ["image", "caption", "score", "error", "model_version"]
    pd.testing.assert_frame_equal(frame[columns], printed[columns])
    assert (frame["error"][3], frame["embedding"][3]) == ("the file is empty", None)
    assert np.linalg.norm(np.stack(frame["embedding"][:3]), axis=1) == pytest.approx(1, abs=1e-3)

    refused = raycap("caption", folder, "--output", output, "--embedding", status=2)
    assert "top 2, not 1" in refused.stderr


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "ACCESS_DENIED"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}, "Can't reach s3://photos/ready"),
    ],
)
def test_a_store_that_refuses_or_is_absent_is_one_line(s3_server, change, cause):
    done = raycap("caption", "s3://photos/ready", status=2, **s3_server | change)
    assert (cause in done.stderr, done.stderr.count("\n")) == (True, 1)


def test_a_missing_bucket_is_an_error_before_any_work(s3_server, monkeypatch):
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    assert storage.is_file("s3://photos/ready")
    with pytest.raises(RaycapError, match="no images at"):
        job("s3://absent/photos")
    with pytest.raises(FileNotFoundError, match="s3://absent"):
        job("s3://photos/ready").write("s3://absent/out")
