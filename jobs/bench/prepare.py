"""Times `raycap prepare` on a made-up data set with COCO's proportions."""

import csv
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from raycap.jobs.bench.processes import raycap

COCO_IMAGES = 123_287
_CAPTIONS = 5  # for each image
_WORDS = 30_000


def bench_prepare(count: int = COCO_IMAGES, form: str = "coco") -> dict[str, object]:
    """The whole command, on an empty store and then again. `form` is coco, karpathy or csv.

    Each image is a file of a few bytes, so this leaves out the disk's time for real photos.
    """
    with tempfile.TemporaryDirectory() as scratch:
        annotations = write_data_set(Path(scratch, "data"), count, form)
        first, again = (
            raycap("prepare", f"{scratch}/data", home=f"{scratch}/home") for _ in range(2)
        )
        return {
            "form": form,
            "images": count,
            "captions": count * _CAPTIONS,
            "annotation_mb": annotations.stat().st_size / 1e6,
            "seconds": first.seconds,
            "seconds_again": again.seconds,
            "memory_gb": max(first.driver_gb, again.driver_gb),
        }


def write_data_set(folder: Path, count: int, form: str) -> Path:
    (folder / "train2014").mkdir(parents=True)
    for n in range(count):
        (folder / "train2014" / _name(n)).write_bytes(str(n).encode())
    name, write = _FORMS[form]
    with (folder / name).open("w", newline="") as file:
        write(file, count)
    return folder / name


def _name(n: int) -> str:
    return f"COCO_train2014_{n:012}.jpg"


def _captions(count: int) -> Iterator[tuple[int, int, list[str]]]:
    """The image's number, the caption's, and 8 to 13 words that follow Zipf's law."""
    random = np.random.default_rng(0)
    letters = random.choice(list("abcdefghijklmnopqrstuvwxyz"), (_WORDS, 7))
    words = ["".join(own[: 2 + n % 5]) for n, own in enumerate(letters)]
    for n in range(count):
        ranks = (_WORDS ** random.random((_CAPTIONS, 13))).astype(int) - 1
        for id, own in enumerate(ranks.tolist(), n * _CAPTIONS):
            yield n, id, [words[rank] for rank in own[: 8 + id % 6]]


def _sentence(words: list[str]) -> str:
    return f"{' '.join(words).capitalize()}."


def _write_list(file: TextIO, key: str, entries: Iterator[dict[str, Any]]) -> None:
    file.write(f'"{key}": [{json.dumps(next(entries))}')
    file.writelines(f", {json.dumps(entry)}" for entry in entries)
    file.write("]")


def _write_coco(file: TextIO, count: int) -> None:
    same = {"license": 3, "height": 480, "width": 640, "date_captured": "2013-11-14 11:18:45"}
    images = (
        same
        | {"id": n, "file_name": _name(n), "coco_url": f"http://example.org/train2014/{_name(n)}"}
        | {"flickr_url": f"http://example.org/4153/{10**9 + n}_0123456789_z.jpg"}
        for n in range(count)
    )
    captions = ({"image_id": n, "id": id, "caption": _sentence(w)} for n, id, w in _captions(count))
    file.write("{")
    _write_list(file, "images", images)
    file.write(", ")
    _write_list(file, "annotations", captions)
    file.write("}")


def _write_karpathy(file: TextIO, count: int) -> None:
    sentences = (
        {"tokens": words, "raw": _sentence(words), "imgid": n, "sentid": id}
        for n, id, words in _captions(count)
    )
    images = (
        {"filepath": "train2014", "filename": _name(n), "imgid": n, "cocoid": n}
        | {"split": {0: "val", 1: "test"}.get(n % 25, "train")}
        | {"sentences": [next(sentences) for _ in range(_CAPTIONS)]}
        for n in range(count)
    )
    file.write("{")
    _write_list(file, "images", images)
    file.write("}")


def _write_csv(file: TextIO, count: int) -> None:
    file.write("image,caption\r\n")
    csv.writer(file).writerows((_name(n), _sentence(words)) for n, _, words in _captions(count))


_FORMS = {
    "coco": ("captions.json", _write_coco),
    "karpathy": ("dataset_coco.json", _write_karpathy),
    "csv": ("captions.csv", _write_csv),
}
