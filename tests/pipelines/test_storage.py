"""Storage, containers and leases, on disk and on a real S3 server."""

import hashlib
import io
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raycap.pipelines import containers, lease, patience, s3, storage
from support.archives import tar


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path, monkeypatch):
    if request.param == "disk":
        return str(tmp_path)
    for name, value in request.getfixturevalue("s3_server").items():
        monkeypatch.setenv(name, value)
    return f"s3://photos/{uuid.uuid4().hex}"


def test_a_listing_agrees_with_each_file_and_leaves_out_hidden_ones(folder):
    shown = ["100% #1 [a]+b.jpg", "sub/собака.jpg"]
    for name in (*shown, ".hidden", "__MACOSX/a.jpg", "sub/._a.jpg"):
        storage.write(f"{folder}/{name}", name.encode())
    files = [storage.stat(f"{folder}/{name}") for name in shown]
    assert storage.list_files(folder) == files
    assert storage.list_files(folder, recursive=False) == files[:1]
    assert storage.list_files(f"{folder}/su") == []


def test_a_write_that_fails_leaves_the_old_file(folder):
    storage.write(f"{folder}/file", b"old")

    def fail():
        with storage.writing(f"{folder}/file") as file:
            file.write(b"new")
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert storage.read(f"{folder}/file") == b"old"


@pytest.mark.parametrize("folder", ["s3"], indirect=True)
def test_an_upload_that_the_store_loses_is_begun_again(folder):
    class Unlucky(io.BytesIO):
        losses = 0

        def read(self, size):
            if self.tell() > 2**24 and not self.losses:
                for upload in s3.call("list_multipart_uploads", folder)["Uploads"]:
                    which = {name: upload[name] for name in ("Key", "UploadId")}
                    s3.call("abort_multipart_upload", folder, **which)
                    self.losses += 1
            return super().read(size)

    file, address = Unlucky(bytes(2**25)), f"{folder}/file"
    with patience.waiting(30):
        patience.patiently(address, lambda: storage._upload(file, address))
    assert (file.losses, storage.stat(address).size) == (1, 2**25)


@pytest.mark.parametrize("folder", ["s3"], indirect=True)
def test_a_small_file_is_not_uploaded_in_parts(folder):
    storage.write(f"{folder}/file", b"small")
    tag = s3.call("head_object", folder, Key=s3.split(f"{folder}/file")[1])["ETag"]
    assert tag.strip('"') == hashlib.md5(b"small").hexdigest()


def test_a_file_that_is_being_replaced_is_read_whole(folder):
    file, versions, seen = f"{folder}/file", [b"short", b"much longer"], set()
    with pytest.raises(FileNotFoundError):
        storage.read_latest(file)
    storage.write(file, versions[0])
    with ThreadPoolExecutor(1) as writer:
        *_, last = (writer.submit(storage.write, file, data) for data in versions * 40)
        while not last.done():
            seen.add(storage.read_latest(file))
    assert seen <= set(versions)
    assert storage.read_latest(file) == versions[1]


def test_images_are_read_from_inside_shards_and_tables(folder):
    shard = tar({"a/1.jpg": b"one", "a/1.txt": b"a dog", "2.PNG": b"two" * 999, "._2.png": b""})
    storage.write(f"{folder}/0.tar", shard)
    storage.write(f"{folder}/cut.tar", shard[:2048])
    whole, cut = (containers.read_shard(file) for file in storage.list_files(folder))
    assert [(s.member, s.sidecars) for s in whole.samples] == [
        ("a/1.jpg", {"txt": "a dog"}),
        ("2.PNG", {}),
    ]
    assert (whole.damage, cut.samples) == (None, whole.samples[:1])
    assert "ends early" in cut.damage
    assert containers.read(f"{folder}/0.tar::2.PNG") == b"two" * 999

    cells = [{"bytes": b"%d" % n, "path": None} for n in range(50)]
    pq.write_table(pa.table({"image": cells}), sink := io.BytesIO(), row_group_size=20)
    storage.write(f"{folder}/0.parquet", sink.getvalue())
    for row in (0, 1, 19, 20, 45, 3, 3, 49):
        assert containers.read(f"{folder}/0.parquet::{row}") == b"%d" % row
    with pytest.raises(FileNotFoundError):
        containers.read(f"{folder}/0.parquet::50")


def test_a_second_writer_is_refused_or_waits_its_turn(folder):
    order = []

    def wait():
        with lease.lease(folder, wait=True):
            order.append("second")

    with lease.lease(folder) as check:
        (waiter := threading.Thread(target=wait)).start()
        with pytest.raises(lease.BusyError, match="Another job"), lease.lease(folder):
            pass
        check()
        order.append("first")
    waiter.join(60)
    assert order == ["first", "second"]


@pytest.mark.parametrize("folder", ["s3"], indirect=True)
def test_a_silent_writer_loses_its_lease_and_learns_of_it(folder, monkeypatch):
    monkeypatch.setattr(lease, "_BEAT", 600)
    monkeypatch.setattr(lease, "_SILENCE", 1)
    with lease.lease(folder) as silent, lease.lease(folder) as check:
        with pytest.raises(lease.BusyError, match="silent"):
            silent()
        check()
