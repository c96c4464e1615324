"""COCO's caption format: one JSON file, or one for each split."""

import re
from collections.abc import Iterator, Sequence
from typing import NotRequired

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from raycap.models.errors import RaycapError
from raycap.pipelines.data.annotations import SPLITS, Annotation, Split, read_text
from raycap.pipelines.storage import File


class _Image(TypedDict):
    id: int | str
    file_name: str
    group: NotRequired[int | str | None]


class _Caption(TypedDict):
    image_id: int | str
    caption: str | None


class _Document(TypedDict):
    images: list[_Image]
    annotations: list[_Caption]


def recognises(file: File, sample: bytes) -> bool:
    # The brace tells it from a results file, and "caption" from COCO's other annotations.
    return bool(re.match(rb"[^\[\"]*\{", sample)) and b'"caption"' in sample


def read(sources: Sequence[File], files: Sequence[File]) -> Iterator[Annotation]:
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


def _read_file(file: File, split: Split | None) -> Iterator[Annotation]:
    try:
        document = TypeAdapter(_Document).validate_json(read_text(file.address))
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        place = "".join(f"[{part!r}]" for part in fault["loc"][:3])
        raise RaycapError(
            f"{file.address}{place} is not in COCO's caption format: {fault['msg']}."
        ) from None

    images: dict[str, _Image] = {}
    for image in document["images"]:
        if images.setdefault(str(image["id"]), image)["file_name"] != image["file_name"]:
            raise RaycapError(f"{file.address}: two images have the id {image['id']}. Change one.")
    for number, entry in enumerate(document["annotations"], 1):
        unlisted = _Image(id=entry["image_id"], file_name=f"the image with id {entry['image_id']}")
        image = images.get(str(entry["image_id"]), unlisted)
        group = None if image.get("group") in (None, "") else str(image["group"])
        where = f"{file.name}, annotation {number}"
        yield Annotation(image["file_name"], entry["caption"] or "", where, split, group)
