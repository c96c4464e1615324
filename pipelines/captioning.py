"""Captions files, folders and buckets in this process."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from raycap.models.captioner import Captioner, as_row
from raycap.models.errors import ImageError, RaycapError
from raycap.models.images import SUFFIXES, Pixels, check_size, try_decode
from raycap.pipelines import storage
from raycap.pipelines.storage import File

_BATCH = 64


def find_images(inputs: Iterable[str]) -> list[File]:
    """A named file is taken whatever its extension; in a folder, those that images have."""
    images: list[File] = []
    for given in inputs:
        address = storage.absolute(given)
        found = [
            file
            for file in storage.list_files(address)
            if file.address == address or file.name.lower().endswith(SUFFIXES)
        ]
        if not found:
            raise RaycapError(f"There are no images at {given}. Check the address.")
        images += found
    return list(dict.fromkeys(images))


def caption_files(captioner: Captioner, files: Sequence[File]) -> Iterator[dict[str, Any]]:
    """A row for each file, in order: image, caption, score and error."""
    alternatives = captioner.bundle.decoding.top > 1
    with ThreadPoolExecutor(8) as pool:
        for start in range(0, len(files), _BATCH):
            batch = files[start : start + _BATCH]
            results = captioner.caption_decoded(list(pool.map(_load, batch)))
            for file, result in zip(batch, results, strict=True):
                yield {"image": file.address, **as_row(result, alternatives)}


def load_image(given: str) -> Pixels:
    if not storage.is_file(storage.absolute(given)):
        raise RaycapError(f"There is no file {given}. Check the address.")
    if isinstance(image := _load(*find_images([given])), ImageError):
        raise RaycapError(f"Can't use {given}: {image}.")
    return image


def _load(file: File) -> Pixels | ImageError:
    try:
        check_size(file.size)
    except ImageError as error:
        return error
    return try_decode(storage.read(file.address))
