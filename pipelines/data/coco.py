"""COCO's formats: a data set's captions, and a system's results."""

from collections.abc import Iterator
from typing import NotRequired, TypedDict

from raycap.models.errors import RaycapError
from raycap.pipelines.data.annotations import Annotation, Source
from raycap.pipelines.data.documents import read_document
from raycap.pipelines.data.splits import parse_split


class _Image(TypedDict):
    id: int | str
    file_name: str
    split: NotRequired[str | None]
    group: NotRequired[int | str | None]
    flickr_url: NotRequired[str | None]


class _Caption(TypedDict):
    id: NotRequired[int | str | None]
    image_id: int | str
    caption: str | None


class _Images(TypedDict):
    images: list[_Image]


class _Document(_Images):
    annotations: list[_Caption]


def read(source: Source) -> Iterator[Annotation]:
    address = source.file.address
    document = read_document(address, _Document, "COCO's caption")
    images: dict[str, Annotation] = {}  # all but the caption
    for number, image in enumerate(document["images"], 1):
        id, name = str(image["id"]), image["file_name"]
        split = parse_split(image.get("split"), source.label, f"image {number}") or source.split
        group = None if image.get("group") in (None, "") else str(image["group"])
        blank = Annotation(name, "", source, "", split, None, id, group, image.get("flickr_url"))
        if images.setdefault(id, blank) != blank:
            raise RaycapError(f"{address}: two images have the id {id}. Change one.")
    for number, entry in enumerate(document["annotations"], 1):
        id, caption, place = str(entry["image_id"]), entry["caption"] or "", f"annotation {number}"
        if own := images.get(id):
            yield Annotation(
                own.image, caption, source, place, own.split, entry.get("id"), *own[6:]
            )
        else:
            yield Annotation(f"the image with id {id}", caption, source, place, id=id)


def read_origins(address: str) -> dict[str, str | None]:
    """Each image's address on Flickr, by its id."""
    images = read_document(address, _Images, "COCO's caption")["images"]
    return {str(image["id"]): image.get("flickr_url") for image in images}


def read_results(address: str) -> dict[str, str]:
    """A system's one caption for each image id."""
    captions: dict[str, str] = {}
    for number, entry in enumerate(read_document(address, list[_Caption], "COCO's results"), 1):
        if (image := str(entry["image_id"])) in captions:
            raise RaycapError(f"{address}, result {number}: image {image} has a caption already.")
        captions[image] = entry["caption"] or ""
    return captions
