"""The first stage: read and check a data set, and write its manifest."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from raycap.models.errors import RaycapError
from raycap.models.images import MAX_BYTES, SUFFIXES
from raycap.pipelines import settings, storage
from raycap.pipelines.data.annotations import MAX_CAPTION, SPLITS, Annotation
from raycap.pipelines.data.digests import Identified, identify
from raycap.pipelines.data.identity import flickr_id
from raycap.pipelines.data.layout import Layout
from raycap.pipelines.data.manifest import Example, Manifest, read_examples, write_examples
from raycap.pipelines.data.splits import assign_split
from raycap.pipelines.fingerprint import fingerprint
from raycap.pipelines.storage import File

log = logging.getLogger(__name__)


@dataclass
class _Image:
    file: File
    first: Annotation
    captions: list[str] = field(default_factory=list)


def prepare(*data: str | Path) -> Manifest:
    """One data set, or several as one. Each keeps its own splits."""
    sources = list(dict.fromkeys(map(storage.absolute, data)))
    skipped: list[str] = []
    examples = [example for source in sources for example in _prepare_one(source, skipped)]
    manifest = Manifest(" + ".join(sources), _merge_identical(examples, skipped), skipped)
    log.info(
        "{images:,} images with {captions:,} captions: {splits[train]:,} train, "
        "{splits[val]:,} val, {splits[test]:,} test.".format(**manifest.summary())
    )
    report = settings.stored("manifests", fingerprint(*sources), "skipped.txt")
    storage.write(report, "".join(f"{line}\n" for line in skipped).encode())
    if skipped:
        log.warning("Skipped %d, listed in %s. The first: %s", len(skipped), report, skipped[0])
    return manifest


def _prepare_one(source: str, skipped: list[str]) -> list[Example]:
    address = settings.stored("manifests", fingerprint(source), "manifest.parquet")
    first_skip = len(skipped)
    images = _gather(Layout(source), skipped)
    earlier = read_examples(address) if storage.is_file(address) else []
    identified = identify([image.file for image in images], earlier)
    examples = _merge_identical(_examples(images, identified, skipped), skipped)
    if not examples:
        raise RaycapError(f"{source} has no usable image. {' '.join(skipped[first_skip:][:1])}")
    write_examples(address, examples)
    return examples


def captioned_files(source: str) -> dict[File, list[str]]:
    """A data set's images and their captions, without reading or splitting the images."""
    return {image.file: image.captions for image in _gather(Layout(source), [])}


def _gather(layout: Layout, skipped: list[str]) -> list[_Image]:
    """Each file with its usable captions."""
    images: dict[File, _Image] = {}
    for annotation in layout.annotations():
        caption = " ".join(annotation.caption.split())
        if (file := layout.find_image(annotation)) is None:
            skipped.append(f"{annotation.where}: can't find {annotation.image}.")
        elif file.size > MAX_BYTES:
            skipped.append(f"{annotation.where}: {file.name} is over {MAX_BYTES // 2**20} MiB.")
        elif not any(map(str.isalnum, caption)):
            skipped.append(f"{annotation.where}: the caption has no words.")
        elif len(caption) > MAX_CAPTION:
            skipped.append(f"{annotation.where}: the caption is over {MAX_CAPTION:,} characters.")
        else:
            image = images.setdefault(file, _Image(file, annotation))
            if image.first.split != annotation.split:
                raise RaycapError(
                    f"{annotation.where}: {annotation.image} is in both the {image.first.split} "
                    f"and the {annotation.split} split. Take it out of one."
                )
            image.captions.append(caption)
    skipped += (
        f"{file.address}: it has no caption."
        for file in layout.files
        if file.name.lower().endswith(SUFFIXES) and file not in images
    )
    return list(images.values())


def _examples(
    images: Sequence[_Image], identified: Sequence[Identified], skipped: list[str]
) -> Iterator[Example]:
    given = {image.first.split for image in images} - {None}
    for image, found in zip(images, identified, strict=True):
        file, split = image.file, image.first.split
        own = assign_split(image.first.group or found.digest)
        if split is None and "train" in given:
            skipped.append(f"{image.first.where}: {image.first.image} is in no split.")
            continue
        if split is None:  # the rest is ours to split, keeping out of what the user chose
            split = "train" if own in given else own
        elif split == "train" and own == "val" and "val" not in given:
            split = "val"  # training can't do without one
        photo = flickr_id(image.first.origin or file.address)
        yield Example(*found, split, image.captions, photo)


def _merge_identical(examples: Iterable[Example], skipped: list[str]) -> list[Example]:
    """Identical files are one image. A photo that the given splits divide stays held out."""
    merged: dict[str, Example] = {}
    first: dict[str, Example] = {}  # by identity
    for example in sorted(examples, key=lambda e: (-SPLITS.index(e.split), e.image)):
        twins = [first.setdefault(identity, example) for identity in example.identities]
        if held := next((twin for twin in twins if twin.split != example.split), None):
            skipped.append(f"{example.image}: the same photo as {held.image}, in {held.split}.")
        elif (kept := merged.setdefault(example.digest, example)) is not example:
            kept.captions.extend([text for text in example.captions if text not in kept.captions])
    return sorted(merged.values(), key=lambda example: example.digest)
