"""Pairs each image with its usable captions, and accounts for everything else."""

import re
from dataclasses import dataclass, field

from raycap.models.errors import RaycapError
from raycap.pipelines.data.annotations import MAX_CAPTION, Annotation, Split
from raycap.pipelines.data.finder import Finder
from raycap.pipelines.data.layout import Layout
from raycap.pipelines.data.paths import is_image
from raycap.pipelines.storage import File

_ALPHANUMERIC = re.compile(r"[^\W_]")
_BOX = re.compile(r"\d+(?= [\d ]*\.)(?: [\d.e-]+){4,}")  # YOLO keeps these in x.txt beside x.jpg


@dataclass(slots=True)
class Captioned:
    file: File
    first: Annotation
    split: Split | None
    texts: dict[object, str] = field(default_factory=dict)  # by what makes each one distinct

    @property
    def captions(self) -> list[str]:
        return list(self.texts.values())


def gather(layout: Layout, skipped: list[str]) -> list[Captioned]:
    annotations = layout.annotations()  # first, so that a folder without any is refused at once
    root, files = layout.images
    finder = Finder(root, files)
    images: dict[str, Captioned] = {}
    asked, file = None, None
    for annotation in annotations:
        question = annotation.image, annotation.split, annotation.source, annotation.file
        if question != asked:  # an image's captions mostly come together
            asked, file = question, annotation.file or finder.find(annotation)
        caption = " ".join(annotation.caption.split())
        if file is None:
            fault = f"can't find {annotation.image}" if annotation.image else "it names no image"
        elif not _ALPHANUMERIC.search(caption):
            fault = "the caption has no words"
        elif _BOX.fullmatch(caption):
            fault = "this is an object detector's box, not a caption"
        elif "\ufffd" in caption:
            fault = "the caption holds bytes that were not UTF-8"
        elif len(caption) > MAX_CAPTION:
            fault = f"the caption is over {MAX_CAPTION:,} characters"
        else:
            if (image := images.get(file.address)) is None:
                image = images[file.address] = Captioned(file, annotation, annotation.split)
            elif annotation.split != image.split:
                _settle_split(image, annotation)
            key = caption if annotation.number is None else (annotation.number, caption)
            if key not in image.texts:
                image.texts[key] = caption
                continue
            fault = f"{annotation.image} has this caption already"
        skipped.append(f"{annotation.where}: {fault}.")

    # One annotation file answers only for the folders that it draws on.
    folders = {address.rpartition("/")[0] for address in images} if layout.is_file else None
    skipped += (
        f"{address}: it has no caption."
        for address, _, _ in files
        if address not in images
        and is_image(address)
        and (folders is None or address.rpartition("/")[0] in folders)
    )
    skipped += (f"{address!r}: its name is not UTF-8." for address in sorted(layout.misnamed))
    return list(images.values())


def _settle_split(image: Captioned, annotation: Annotation) -> None:
    """A spreadsheet may give the split on just one of an image's rows."""
    if image.split and annotation.split:
        raise RaycapError(
            f"{annotation.where}: {annotation.image} is in both the {image.split} and the "
            f"{annotation.split} split. Take it out of one."
        )
    image.split = image.split or annotation.split
