"""COCO's formats: captions in one JSON file or one for each split, and a system's results."""

import re
from collections.abc import Iterator, Sequence
from typing import NotRequired, TypeVar

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from raycap.models.errors import RaycapError
from raycap.pipelines.data.annotations import SPLITS, Annotation, Split, read_text
from raycap.pipelines.storage import File

_T = TypeVar("_T")


class _Image(TypedDict):
    id: int | str
    file_name: str
    group: NotRequired[int | str | None]
    flickr_url: NotRequired[str | None]


class _Caption(TypedDict):
    image_id: int | str
    caption: str | None


class _Document(TypedDict):
    images: list[_Image]
    annotations: list[_Caption]


def recognises(file: File, sample: bytes) -> bool:
    # The brace tells it from a results file, and "caption" from COCO's other annotations.
    return bool(re.match(rb"[^\[\"]*\{", sample)) and b'"caption"' in sample


def read(sources: Sequence[File]) -> Iterator[Annotation]:
    if len(sources) == 1:
        yield from _read_file(sources[0], None)
        return
    named = [[split for split in SPLITS if split in file.name.lower()] for file in sources]
    if any(len(splits) != 1 or named.count(splits) > 1 for splits in named):
        raise RaycapError(
            f"Can't tell the splits of {', '.join(file.name for file in sources)}. Name the one "
            "file to use, or keep one each with train, val or test in its name."
        )
    for file, (split,) in zip(sources, named, strict=True):
        yield from _read_file(file, split)


def read_results(address: str) -> dict[str, str]:
    """A system's one caption for each image id."""
    captions: dict[str, str] = {}
    for number, entry in enumerate(_parse(address, TypeAdapter(list[_Caption]), "results"), 1):
        if (image := str(entry["image_id"])) in captions:
            raise RaycapError(f"{address}, result {number}: image {image} has a caption already.")
        captions[image] = entry["caption"] or ""
    return captions


def _parse(address: str, shape: TypeAdapter[_T], kind: str) -> _T:
    try:
        return shape.validate_json(read_text(address))
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        place = "".join(f"[{part!r}]" for part in fault["loc"][:3])
        raise RaycapError(
            f"{address}{place} is not in COCO's {kind} format: {fault['msg']}."
        ) from None


def _read_file(file: File, split: Split | None) -> Iterator[Annotation]:
    document = _parse(file.address, TypeAdapter(_Document), "caption")
    images: dict[str, _Image] = {}
    for image in document["images"]:
        if images.setdefault(str(image["id"]), image)["file_name"] != image["file_name"]:
            raise RaycapError(f"{file.address}: two images have the id {image['id']}. Change one.")
    for number, entry in enumerate(document["annotations"], 1):
        unlisted = _Image(id=entry["image_id"], file_name=f"the image with id {entry['image_id']}")
        image = images.get(str(entry["image_id"]), unlisted)
        group = None if image.get("group") in (None, "") else str(image["group"])
        where = f"{file.name}, annotation {number}"
        name, caption, origin = image["file_name"], entry["caption"] or "", image.get("flickr_url")
        yield Annotation(name, caption, where, split, group, str(image["id"]), origin)
