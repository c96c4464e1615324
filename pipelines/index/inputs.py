"""The images to index: files, folders and buckets, or data sets with their reference captions."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress

from raycap.models.images import MAX_BYTES
from raycap.pipelines import storage
from raycap.pipelines.captioning import find_images
from raycap.pipelines.data.digests import identify
from raycap.pipelines.data.layout import NoCaptionsError, may_hold_captions
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.data.prepare import captioned_files
from raycap.pipelines.storage import File

log = logging.getLogger(__name__)


def find_examples(inputs: Iterable[str], indexed: Mapping[str, Example]) -> list[Example]:
    """An unchanged image that comes without references keeps those that it was indexed with."""
    references: dict[File, list[str]] = {}
    for source in map(storage.absolute, inputs):
        if not storage.is_file(source):
            references = {file: [] for file in find_images([source])} | references
            with suppress(NoCaptionsError):
                references |= captioned_files(source)
        elif may_hold_captions(source):
            references |= captioned_files(source)
        else:
            references.setdefault(find_images([source])[0], [])

    if large := [file for file in references if file.size > MAX_BYTES]:
        log.warning(
            f"Left out {len(large):,} images over {MAX_BYTES // 2**20} MiB. "
            f"The first is {large[0].address}."
        )
    files = [file for file in references if file.size <= MAX_BYTES]
    examples = []
    for file, found in zip(files, identify(files, indexed.values()), strict=True):
        old = indexed.get(found.image)
        kept = old.captions if old and old.digest == found.digest else []
        examples.append(Example(*found, None, references[file] or kept))
    return examples
