"""The offline job's inputs, resumption and exports, with few enough images to need no Ray."""

import csv
import errno
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raycap.models.errors import RaycapError
from raycap.models.images import MAX_BYTES
from raycap.pipelines import entries, stage, storage
from raycap.pipelines.lease import BusyError, lease
from raycap.pipelines.offline.exports import csv_cell
from raycap.pipelines.offline.parts import Parts
from raycap.pipelines.patience import OutageError
from support.archives import tar
from support.colours import job, rows
from support.fragile import FATAL, fragile_decode
from support.tiny import picture

RED, BLUE, LIME = "ff0000", "0000ff", "00ff00"


def put(path, content, modified=10**9):
    """`content` is bytes, or a picture's colour."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else picture(f"#{content}"))
    os.utime(path, (modified, modified))
    return path


def captions(found, base):
    return {row["image"].removeprefix(f"{base}/"): row["caption"] for row in found}


@pytest.fixture
def photos(tmp_path):
    put(tmp_path / "photos/a.jpg", RED)
    put(tmp_path / "photos/[b]/b #1.PNG", BLUE)
    return tmp_path / "photos"


def test_files_folders_and_globs_give_each_image_once(photos):
    put(photos / "notes.txt", b"no image")
    (photos / "[b]/loop").symlink_to(photos / "[b]")

    def found(*inputs):
        return [row["caption"] for row in job(*(photos / name for name in inputs)).rows()]

    assert found("") == [BLUE, RED]
    assert found("a.jpg", "", "*.jpg") == [RED, BLUE]
    assert found("**/*.PNG") == found("[b]") == [BLUE]
    assert found("*") == [RED]
    with pytest.raises(RaycapError, match="no images at"):
        job(photos, photos / "*.gif")


def test_each_broken_file_costs_one_row_that_says_why(photos):
    put(photos / "empty.jpg", b"")
    put(photos / "cut.tar", b"x" * 600)
    put(photos / "cut.parquet", b"PAR1")
    put(photos / os.fsdecode(b"\xe9.jpg"), RED)
    os.truncate(put(photos / "huge.jpg", RED), MAX_BYTES + 1)
    found = list(job(photos).rows())
    errors = [row["error"] for row in found if row["caption"] is None]
    assert (len(found), len(errors)) == (7, 5)
    for error, cause in zip(errors, ["Parquet", "tar", "empty", "64 MiB", "UTF-8"], strict=True):
        assert cause in error


def test_an_image_that_kills_the_decoder_costs_one_row():
    block = [entries.Entry("", data=data) for data in (picture(), FATAL, picture())]
    errors = entries.load_warily(block, fragile_decode)["error"].to_pylist()
    assert [error and "crashed" in error for error in errors] == [None, True, None]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_list_carries_its_own_columns(photos, tmp_path, kind):
    paths = ["photos/a.jpg", str(photos / "[b]/b #1.PNG"), "gone.jpg", "http://127.0.0.1/a.jpg"]
    table = pd.DataFrame({"ID": [7, 8, 9, 10], "Path": paths, "caption": list("wxyz")})
    getattr(table, f"to_{kind}")(listed := tmp_path / f"list.{kind}", index=False)
    found = list(job(listed, keep=["id", "caption"]).rows())
    assert [row["id"] for row in found] == list(map(str if kind == "csv" else int, range(7, 11)))
    assert [(row["caption"], row["input_caption"]) for row in found] == [
        *[(RED, "w"), (BLUE, "x"), (None, "y"), (None, "z")]
    ]
    with pytest.raises(RaycapError, match="no 'sku' to --keep"):
        list(job(listed, keep=["sku"]).rows())
    with pytest.raises(RaycapError, match="None of the first 4 images"):
        list(job(listed, image_column="caption").rows())


def test_a_column_keeps_one_type_throughout_an_output(photos, tmp_path):
    pq.write_table(pa.table({"image": ["a.jpg"], "id": [1]}), photos / "list.parquet")
    put(photos / "list.csv", b"image,id\n[b]/b #1.PNG,2")
    job(photos / "list.parquet", keep=["id"]).write(output := str(tmp_path / "out"))
    with pytest.raises(RaycapError, match="id is string now"):
        job(photos / "list.csv", keep=["id"]).write(output)
    assert [row["id"] for row in rows(output)] == [1]


def test_a_changed_shard_or_table_leaves_no_row_of_what_it_held(tmp_path):
    data, output = tmp_path / "data", str(tmp_path / "out")

    def write(colours, modified):
        members, pictures = {}, [picture(f"#{colour}") for colour in colours]
        for n, image in enumerate(pictures):
            members |= {f"{n}.jpg": image, f"{n}.json": json.dumps({"url": f"u{n}"}).encode()}
        put(data / "00000.tar", tar(members), modified)
        pq.write_table(pa.table({"url": ["u0"], "status": ["success"]}), data / "00000.parquet")
        cells = [{"bytes": image, "path": "x.png"} for image in pictures]
        pq.write_table(pa.table({"image": cells, "url": colours}), data / "hf.parquet")
        os.utime(data / "hf.parquet", (modified, modified))
        job(data, keep=["url"]).write(output)
        return {Path(row["image"]).name: (row["caption"], row["url"]) for row in rows(output)}

    assert write([RED, BLUE], 1) == {
        "00000.tar::0.jpg": (RED, "u0"),
        "00000.tar::1.jpg": (BLUE, "u1"),
        "hf.parquet::0": (RED, RED),
        "hf.parquet::1": (BLUE, BLUE),
    }
    assert job(data, keep=["url"]).write(output)["done"] == 0
    assert write([LIME], 2) == {"00000.tar::0.jpg": (LIME, "u0"), "hf.parquet::0": (LIME, LIME)}


class Crash(BaseException):
    pass


changes = st.dictionaries(st.sampled_from("abcde"), st.sampled_from([RED, BLUE, b""]), min_size=1)


@given(st.lists(st.tuples(changes, st.integers(0, 6)), min_size=1, max_size=4))
def test_after_any_changes_and_crashes_there_is_one_true_row_for_each_image(history):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        data, output, expected = Path(folder, "data"), f"{folder}/out", {}
        patch.setattr(stage, "_CPU_BLOCK", 2)
        patch.setattr("raycap.pipelines.offline.parts._COMMIT_BYTES", 0)
        for moment, (changed, writes) in enumerate(history):
            for name, content in changed.items():
                put(data / f"{name}.png", content, moment)
                expected[f"{name}.png"] = content or None
            with patch.context() as dying, suppress(Crash):
                dying.setattr(storage, "write", _crashing(storage.write, writes))
                job(data).write(output)
        job(data).write(output)
        assert (captions(rows(output), data), len(rows(output))) == (expected, len(expected))
        assert job(data).write(output)["done"] == 0


def _crashing(write, after):
    left = iter(range(after))

    def attempt(*arguments):
        if next(left, None) is None:
            raise Crash
        write(*arguments)

    return attempt


def test_plain_tools_read_the_output(photos, tmp_path):
    put(photos / "broken.jpg", b"?")
    summary = job(photos).write(str(output := tmp_path / "out"))
    assert (summary["images"], summary["failed"]) == (3, 1)
    frame = pd.read_parquet(output)
    assert list(frame) == ["image", "caption", "score", "error", "model_version", "stamp"]
    counts = duckdb.read_parquet(f"{output}/*.parquet").aggregate("count(*), count(caption)")
    assert counts.fetchall() == [(len(frame), 2)]


def test_an_output_refuses_other_models_settings_jobs_and_files(photos, tmp_path):
    job(photos).write(output := str(tmp_path / "out"))
    with pytest.raises(RaycapError, match="Add --model colours"):
        job(photos, model="other").write(output)
    (wider := job(photos)).method.settings["beam"] = 5
    with pytest.raises(RaycapError, match="beam None, not 5"):
        wider.write(output)
    with lease(output), pytest.raises(BusyError):
        job(photos).write(output)
    with pytest.raises(RaycapError, match="not a raycap job's output"):
        job(photos).write(str(photos))
    assert len(rows(output)) == 2


@pytest.mark.parametrize(
    ("failure", "whole_store", "outcome"),
    [
        (errno.EIO, False, None),
        (errno.EIO, True, OutageError),
        (errno.EACCES, False, PermissionError),
    ],
)
def test_only_one_files_own_failure_is_a_row_and_it_is_tried_again(
    photos, tmp_path, monkeypatch, failure, whole_store, outcome
):
    class Failing:
        broken = False

        def open_input_file(self, path):
            if path.endswith("a.jpg"):
                Failing.broken = whole_store
                raise OSError(failure, os.strerror(failure))
            return pa.OSFile(path)

        def get_file_info(self, path):
            if self.broken and path.endswith("a.jpg"):
                raise OSError(failure, os.strerror(failure))
            return pa.fs.LocalFileSystem().get_file_info(path)

    output = str(tmp_path / "out")
    with monkeypatch.context() as patch:
        patch.setenv("RAYCAP_PATIENCE", "0.3")
        patch.setattr(entries, "_RETRY_SECONDS", 0.1)
        patch.setattr(storage, "filesystem", lambda address: (Failing(), address))
        if outcome:
            with pytest.raises(outcome):
                job(photos).write(output)
            assert list(Parts(output).read()) == []
        else:
            assert job(photos).write(output)["failed"] == 1
    assert job(photos).write(output)["done"] == (2 if outcome else 1)
    assert [row["caption"] for row in rows(output)] == [BLUE, RED]


def test_a_full_disk_stops_the_job_with_the_cause(photos, tmp_path, monkeypatch):
    def full(_):
        if (tmp_path / "out/_job.json").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*out/part-"):
        job(photos).write(str(tmp_path / "out"))
    assert {file.name for file in (tmp_path / "out").iterdir()} <= {"_job.json", "_lease"}


@pytest.mark.parametrize(
    ("suffix", "read"),
    [
        ("jsonl", lambda file: list(map(json.loads, file))),
        ("csv", lambda file: list(csv.DictReader(file))),
        ("json", json.load),
    ],
)
def test_an_export_replaces_only_its_own_file(photos, tmp_path, suffix, read):
    output = tmp_path / f"captions.{suffix}"

    def export(**options):
        job(photos).write(str(output), **options)
        with output.open(newline="") as file:
            return sorted(row["caption"] for row in read(file))

    assert export() == [BLUE, RED]
    put(photos / "a.jpg", LIME, 2)
    assert export() == [BLUE, LIME]
    output.write_text("my edits")
    with pytest.raises(RaycapError, match="--overwrite"):
        export()
    assert output.read_text() == "my edits"
    assert export(overwrite=True) == [BLUE, LIME]


def test_coco_results_name_images_as_their_references_do(tmp_path):
    for name in ("COCO_val2014_000000000042.jpg", "1000268201_693b08cb0e.jpg", "sub/a.jpg"):
        put(tmp_path / "data" / name, RED)
    job(tmp_path / "data").write(str(output := tmp_path / "results.json"))
    ids = [row["image_id"] for row in json.loads(output.read_text())]
    assert ids == ["1000268201_693b08cb0e.jpg", 42, "sub/a.jpg"]


def test_text_beside_images_follows_them_and_spares_the_users_own(photos, tmp_path):
    ours, theirs = photos / "a.txt", put(photos / "[b]/b #1.txt", b"my words")

    def texts(**options):
        job(photos).write(str(tmp_path / "out"), txt=True, **options)
        return ours.read_text().strip(), theirs.read_text().strip()

    assert texts() == (RED, "my words")
    put(photos / "a.jpg", LIME, 2)
    assert texts() == (LIME, "my words")
    assert texts(overwrite=True) == (LIME, BLUE)


@given(st.text(' =+-@;\t\n"a1', max_size=8))
def test_no_cell_starts_a_formula_however_a_spreadsheet_splits_it(text):
    cell = csv_cell(text)
    assert cell.replace("'", "") == text
    for piece in cell.replace("\t", ";").replace("\n", ";").split(";"):
        assert not piece.lstrip(' "').startswith(tuple("=+-@")) or float(cell) <= 0
