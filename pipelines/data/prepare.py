"""The first stage: read and check a data set, and write its manifest."""

import logging
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from raycap.models.errors import RaycapError
from raycap.models.images import MAX_BYTES
from raycap.pipelines import settings, storage
from raycap.pipelines.data import public
from raycap.pipelines.data.annotations import SPLITS, DataSet, Split, hints_of
from raycap.pipelines.data.digests import Identified, identify
from raycap.pipelines.data.embedded import for_shuffling
from raycap.pipelines.data.gather import Captioned, gather
from raycap.pipelines.data.identity import flickr_id
from raycap.pipelines.data.layout import Layout
from raycap.pipelines.data.manifest import Example, Manifest, read_examples, write_examples
from raycap.pipelines.data.splits import assign_split, divide, split_of_file
from raycap.pipelines.fingerprint import digest, fingerprint
from raycap.pipelines.storage import File

log = logging.getLogger(__name__)

_EMPTY = digest(b"")


def prepare(*data: str | Path) -> Manifest:
    """One data set, or several as one. Each keeps its own splits.

    Each is an address, a `DataSet`, or the name of a public set, which is downloaded.
    """
    sources = list(dict.fromkeys(DataSet.at(public.locate(one), hints_of(one)) for one in data))
    named = [split_of_file(posixpath.basename(source)) for source in sources]
    given = set(named) if None not in named and divide(named) else set()
    if given:  # as in `prepare("train.csv", "test.csv")`
        sources = [
            DataSet.at(s, s.hints._replace(split=own))
            for s, own in zip(sources, named, strict=True)
        ]
    skipped: list[str] = []
    examples = [example for source in sources for example in _prepare_one(source, given, skipped)]
    if len(sources) > 1:
        examples = _merge_identical(examples, skipped)
    manifest = Manifest(" + ".join(sources), examples, skipped)
    log.info(
        "{images:,} images with {captions:,} captions: {splits[train]:,} train, "
        "{splits[val]:,} val, {splits[test]:,} test.".format(**manifest.summary())
    )
    report = settings.stored("manifests", fingerprint(*sources), "skipped.txt")
    storage.write(report, "".join(f"{line}\n" for line in skipped).encode())
    if skipped:
        log.warning(f"Skipped {len(skipped):,}, listed in {report}. The first: {skipped[0]}")
    return manifest


def captioned_files(source: str) -> dict[File, list[str]]:
    """A data set's images and their captions, without reading, checking or splitting the images."""
    return {image.file: image.captions for image in gather(Layout(source), [])}


def _prepare_one(source: str, given: set[Split | None], skipped: list[str]) -> list[Example]:
    address = settings.stored("manifests", fingerprint(source), "manifest.parquet")
    first_skip = len(skipped)
    images = list(_within_limit(gather(Layout(source), skipped), skipped))
    earlier = read_examples(address) if storage.is_file(address) else []
    identified = identify(for_shuffling([image.file for image in images]), earlier)
    examples = _merge_identical(_examples(images, identified, given, skipped), skipped)
    if not examples:
        cause = skipped[first_skip] if skipped[first_skip:] else "It lists none."
        remedy = " If the images are elsewhere, give --images." if "can't find" in cause else ""
        raise RaycapError(f"{source} has no usable image. {cause}{remedy}")
    if examples != earlier:
        write_examples(address, examples)
    return examples


def _within_limit(images: Iterable[Captioned], skipped: list[str]) -> Iterator[Captioned]:
    for image in images:
        if image.file.size <= MAX_BYTES:
            yield image
        else:
            skipped.append(
                f"{image.first.where}: {image.file.name} is over {MAX_BYTES // 2**20} MiB."
            )


def _examples(
    images: Sequence[Captioned],
    identified: Sequence[Identified],
    given: set[Split | None],
    skipped: list[str],
) -> Iterator[Example]:
    """`given` holds the splits that the user gives in other files."""
    given = given | {image.split for image in images}
    for image, found in zip(images, identified, strict=True):
        file, split = image.file, image.split
        own = assign_split(image.first.group or found.digest)
        if found.digest == _EMPTY:
            skipped.append(f"{image.first.where}: {file.name} is empty.")
            continue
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
    said: dict[str, set[str]] = {}  # the captions of each image that has copies
    for example in sorted(examples, key=lambda e: (-SPLITS.index(e.split), e.image)):
        twins = [first.setdefault(identity, example) for identity in example.identities]
        if held := next((twin for twin in twins if twin.split != example.split), None):
            skipped.append(f"{example.image}: the same photo as {held.image}, in {held.split}.")
        elif (kept := merged.setdefault(example.digest, example)) is not example:
            skipped.append(f"{example.image}: a copy of {kept.image}, which takes its captions.")
            own = said.get(kept.digest) or said.setdefault(kept.digest, set(kept.captions))
            kept.captions.extend(text for text in example.captions if text not in own)
            own.update(example.captions)
    return sorted(merged.values(), key=lambda example: example.digest)
