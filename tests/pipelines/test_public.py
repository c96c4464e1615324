"""The public sets, from a loopback server with archives of the real ones' layout."""

import io
import json
import shutil
import stat
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from raycap.models.errors import RaycapError
from raycap.pipelines.data import archives
from raycap.pipelines.data.prepare import prepare
from raycap.pipelines.fingerprint import digest
from support import datasets
from support.command import raycap_json

NAMES = [f"{n}.jpg" for n in range(4)]
PHOTOS = {name: datasets.image_bytes(n) for n, name in enumerate(NAMES)}
COUNTS = {"images": 4, "captions": 4, "skipped": 0, "splits": {"train": 2, "val": 1, "test": 1}}
IMAGES = "Flickr8k_Dataset.zip"


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def published():
    tokens = "".join(f"{name}#0\tA dog .\n" for name in NAMES)
    splits = dict(zip(NAMES, ["train", "restval", "val", "test"], strict=True))
    karpathy = datasets.karpathy_document({name: ["A dog"] for name in NAMES}, splits, "val2014")
    karpathy["images"][0]["filepath"] = "train2014"
    origin = {"id": 103, "file_name": "3.jpg", "flickr_url": "http://f/1/667626_0123456789_z.jpg"}
    return {
        IMAGES: zipped(
            {"Flicker8k_Dataset/": b"", "__MACOSX/Flicker8k_Dataset/._0.jpg": b"x"}
            | {f"Flicker8k_Dataset/{name}": data for name, data in PHOTOS.items()}
        ),
        "Flickr8k_text.zip": zipped(
            {"Flickr8k.token.txt": tokens, "Flickr8k.lemma.token.txt": tokens, "readme.txt": "Hi"}
            | {"Flickr_8k.trainImages.txt": "0.jpg\n1.jpg\n", "Flickr_8k.devImages.txt": "2.jpg\n"}
            | {"Flickr_8k.testImages.txt": "3.jpg\n", "ExpertAnnotations.txt": "0.jpg\t1.jpg#0\t1"}
        ),
        "train2014.zip": zipped({"train2014/0.jpg": PHOTOS["0.jpg"]}),
        "val2014.zip": zipped({f"val2014/{name}": PHOTOS[name] for name in NAMES[1:]}),
        "annotations_trainval2014.zip": zipped(
            {"annotations/captions_val2014.json": json.dumps({"images": [origin]})}
            | {"annotations/instances_val2014.json": "{}"}
        ),
        "caption_datasets.zip": zipped(
            {"dataset_coco.json": json.dumps(karpathy), "dataset_flickr8k.json": "{}"}
        ),
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        if not self.path.startswith("/files/"):  # as GitHub does
            return self.answer(302, b"", Location=f"/files/{name}")
        if name not in server.files:
            return self.answer(404, b"")
        data, start = server.files[name], 0
        tag = f'"{digest(data)}"'
        if server.ranges and self.headers["If-Range"] == tag:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        server.asked.append((name, start))
        most = server.cuts.pop(0) if server.cuts and name == IMAGES else None
        return self.answer(206 if start else 200, data[start:], most, ETag=tag)

    def answer(self, status, body, most=None, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:most])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(home, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.cuts, server.ranges = published(), [], [], True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("RAYCAP_DATA_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(archives, "_PAUSES", (0, 0, 0))
        monkeypatch.chdir(tmp_path)
        yield server
        server.shutdown()


def starts(server):
    return [start for name, start in server.asked if name == IMAGES]


def test_flickr8k_is_downloaded_once(server, home):
    assert raycap_json("prepare", "flickr8k") == prepare("flickr8k").summary() == COUNTS
    assert len(server.asked) == 2
    assert not [*home.glob("downloads/*"), *home.rglob("__MACOSX")]


def test_coco_has_karpathys_splits_and_knows_its_flickr_photos(home):
    manifest = prepare("coco")
    assert manifest.summary() == COUNTS
    assert [example.flickr_id for example in manifest.split("test")] == ["667626"]
    assert not [*home.rglob("instances*")]


def test_it_goes_to_the_bucket_that_workers_read(s3_server, monkeypatch):
    for name, value in (s3_server | {"RAYCAP_STORAGE": "s3://photos/public"}).items():
        monkeypatch.setenv(name, value)
    manifest = prepare("flickr8k")
    assert manifest.summary() == COUNTS
    assert all(example.image.startswith("s3://photos/public/") for example in manifest.examples)


def test_the_users_own_folder_comes_first(server, tmp_path):
    datasets.coco(tmp_path / "coco", 3)
    assert (len(prepare("coco").examples), server.asked) == (3, [])


def test_a_broken_connection_is_resumed(server):
    server.cuts = [100] * 5
    assert prepare("flickr8k").summary() == COUNTS
    assert starts(server) == [0, 100, 200, 300, 400, 500]


@pytest.mark.parametrize("then", ["the same", "changed", "without ranges"])
def test_the_next_run_resumes_only_what_it_can(server, then):
    server.cuts = [100, 0, 0, 0]
    with pytest.raises(RaycapError, match="Run this again to resume"):
        prepare("flickr8k")
    server.ranges = then != "without ranges"
    if then == "changed":
        server.files[IMAGES] = zipped({f"Images/{name}": data for name, data in PHOTOS.items()})
    assert prepare("flickr8k").summary() == COUNTS
    assert starts(server)[-1] == (100 if then == "the same" else 0)


def test_a_file_that_is_gone_can_be_fetched_by_the_user(server, home):
    archive = server.files.pop(IMAGES)
    with pytest.raises(RaycapError, match=f"404.*save it as {home}/downloads/{IMAGES}"):
        prepare("flickr8k")
    (home / "downloads" / IMAGES).write_bytes(archive)
    assert prepare("flickr8k").summary() == COUNTS


def test_a_full_disk_is_foreseen(monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(RaycapError, match="Make room"):
        prepare("flickr8k")


LINK = zipfile.ZipInfo("out.jpg")
LINK.external_attr = (stat.S_IFLNK | 0o777) << 16


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda folder: zipped({"../../../out.jpg": b"x"}), "leads out of its folder"),
        (lambda folder: zipped({f"{folder}/out.jpg": b"x"}), "leads out of its folder"),
        (lambda folder: zipped({LINK: str(folder)}), "is a link"),
        (lambda folder: zipped({"out.jpg": bytes(10**6)}), "would grow to 1,000,000 bytes"),
        (
            lambda folder: zipped({zipfile.ZipInfo("out.jpg"): b"dog"}).replace(b"dog", b"cat"),
            "CRC",
        ),
        (lambda folder: b"<html>Please log in</html>", "not a zip file"),
    ],
)
def test_a_bad_archive_writes_nothing_and_is_fetched_again(server, tmp_path, make, cause):
    server.files[IMAGES] = make(tmp_path)
    with pytest.raises(RaycapError, match=cause):
        prepare("flickr8k")
    assert not [*tmp_path.rglob("out.jpg")]
    server.files = published()
    assert prepare("flickr8k").summary() == COUNTS
