"""Karpathy's JSON for Flickr8k, Flickr30k and COCO, whose splits most papers use."""

import posixpath
from collections.abc import Iterator
from typing import NotRequired, TypedDict

from raycap.pipelines import storage
from raycap.pipelines.data import coco
from raycap.pipelines.data.annotations import Annotation, Source
from raycap.pipelines.data.documents import read_document
from raycap.pipelines.data.splits import parse_split


class _Sentence(TypedDict):
    raw: str | None
    sentid: NotRequired[int | str | None]


class _Image(TypedDict):
    filename: str
    filepath: NotRequired[str | None]
    split: NotRequired[str | None]
    imgid: NotRequired[int | str]
    cocoid: NotRequired[int | str]
    sentences: list[_Sentence]


class _Document(TypedDict):
    images: list[_Image]


def read(source: Source) -> Iterator[Annotation]:
    images = read_document(source.file.address, _Document, "Karpathy's")["images"]
    origins = _origins(source) if any("cocoid" in image for image in images) else {}
    for number, image in enumerate(images, 1):
        name, place = (
            posixpath.join(image.get("filepath") or "", image["filename"]),
            f"image {number}",
        )
        split = parse_split(image.get("split"), source.label, place) or source.split
        id = str(image.get("cocoid", image.get("imgid", name)))
        for sentence in image["sentences"]:
            caption, own = sentence["raw"] or "", sentence.get("sentid")
            yield Annotation(name, caption, source, place, split, own, id, None, origins.get(id))


def _origins(source: Source) -> dict[str, str | None]:
    """Only COCO's own files tell which of its photos are in the Flickr sets too."""
    folder = posixpath.dirname(source.file.address)
    origins: dict[str, str | None] = {}
    for name in ("captions_train2014.json", "captions_val2014.json"):
        places = storage.join(folder, name), storage.join(folder, "annotations", name)
        if address := next(filter(storage.is_file, places), None):
            origins |= coco.read_origins(address)
    return origins
