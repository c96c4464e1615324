"""Public data sets, which are downloaded when they are first asked for by name."""

import logging
import os
import posixpath
from pathlib import Path
from typing import NamedTuple

from raycap.pipelines import settings, storage

log = logging.getLogger(__name__)

FORMAT = 1
_FLICKR8K = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"
_COCO = "http://images.cocodataset.org"
_KARPATHY = "https://cs.stanford.edu/people/karpathy/deepimagesent"


class _PublicSet(NamedTuple):
    annotations: str
    archives: dict[str, str]  # the files that are wanted from each address, as a pattern


_SETS = {
    "flickr8k": _PublicSet(
        "Flickr8k.token.txt",
        {f"{_FLICKR8K}/Flickr8k_text.zip": "*.txt", f"{_FLICKR8K}/Flickr8k_Dataset.zip": "*.jpg"},
    ),
    "coco": _PublicSet(
        "dataset_coco.json",
        {
            f"{_KARPATHY}/caption_datasets.zip": "dataset_coco.json",
            f"{_COCO}/annotations/annotations_trainval2014.zip": "annotations/captions_*.json",
            f"{_COCO}/zips/val2014.zip": "*.jpg",
            f"{_COCO}/zips/train2014.zip": "*.jpg",
        },
    ),
}


def locate(data: str | Path) -> str:
    """The address of a data set. A file or folder of the user's own comes before a public name."""
    if not isinstance(data, str) or data not in _SETS or Path(data).exists():
        return storage.absolute(data)
    folder = settings.stored("datasets", f"v{FORMAT}", data)
    with settings.exclusive(f"download-{data}"):
        for url, wanted in _SETS[data].archives.items():
            _fetch(url, wanted, folder)
    return storage.join(folder, _SETS[data].annotations)


def _fetch(url: str, wanted: str, folder: str) -> None:
    name = posixpath.basename(url)
    if storage.is_file(marker := storage.join(folder, f".{name}.unpacked")):
        return
    from raycap.pipelines.data.archives import download, unpack  # httpx is slow to import

    if mirror := os.environ.get("RAYCAP_DATA_MIRROR"):
        url = posixpath.join(mirror, name)
    archive = settings.home() / "downloads" / name
    if not archive.exists():
        log.info("Downloading %s", url)
        download(url, archive)
    unpack(archive, wanted, folder)
    storage.write(marker, b"")
    archive.unlink()
