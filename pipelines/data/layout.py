"""Finds a data set's annotations and images, and recognises the format from its contents."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

from raycap.models.errors import RaycapError
from raycap.pipelines import storage
from raycap.pipelines.data import coco, flickr
from raycap.pipelines.data.annotations import Annotation
from raycap.pipelines.storage import File

_READERS = {".json": coco, ".txt": flickr, ".token": flickr}
_ANNOTATION_FOLDERS = ("annotations", "flickr8k_text")  # their images are one level up
_SAMPLE = 2**16


class NoCaptionsError(RaycapError):
    """There is no annotation file."""


def may_hold_captions(address: str) -> bool:
    return _suffix(address) in _READERS


def read_annotations(source: str, files: Sequence[File] | None = None) -> Iterator[Annotation]:
    """From a file or a folder. `files` saves listing it again."""
    found = defaultdict(list)
    for file in files or storage.list_files(source):
        reader = _READERS.get(_suffix(file.name))
        if reader and reader.recognises(file, _sample(file)):
            found[reader].append(file)
    if not found:
        raise NoCaptionsError(
            f"Found no captions in {source}. raycap reads COCO's JSON, and Flickr8k's lines of "
            "photo.jpg#0<tab>caption, as UTF-8 text."
        )
    if len(found) > 1:
        names = " and ".join(sources[0].address for sources in found.values())
        raise RaycapError(f"Both {names} hold captions. Name the one to use.")
    ((reader, sources),) = found.items()
    yield from reader.read(sources)


class Layout:
    """`source` is a folder, or an annotation file among the images' folders."""

    def __init__(self, source: str) -> None:
        self.source = self.root = source
        if storage.is_file(source):
            self.root = posixpath.dirname(source)
            if posixpath.basename(self.root).lower() in _ANNOTATION_FOLDERS:
                self.root = posixpath.dirname(self.root)
        self.files = storage.list_files(self.root)
        if not self.files:
            raise RaycapError(f"There are no files at {source}. Check the address.")
        self._by_name: dict[str, list[File]] = defaultdict(list)
        for file in self.files:
            self._by_name[_normal(file.name)].append(file)

    def annotations(self) -> Iterator[Annotation]:
        return read_annotations(self.source, self.files if self.source == self.root else None)

    def find_image(self, annotation: Annotation) -> File | None:
        """The one file whose path ends as the annotation says."""
        name = _normal(annotation.image).removeprefix("./")
        matches = [
            file
            for file in self._by_name.get(posixpath.basename(name), ())
            if f"/{_normal(file.address)}".endswith(f"/{name}")
        ]
        exact = [
            file for file in matches if _normal(file.address) == _normal(f"{self.root}/{name}")
        ]
        if len(matches) > 1 and not exact:
            raise RaycapError(
                f"{annotation.where}: {annotation.image} could be {matches[0].address} or "
                f"{matches[1].address}. Give its folder too, or remove one."
            )
        return next(iter(exact or matches), None)


def _suffix(address: str) -> str:
    return posixpath.splitext(address)[1].lower()


def _normal(path: str) -> str:
    # macOS stores an accent apart from its letter; Windows writes backslashes.
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def _sample(file: File) -> bytes:
    """Both ends, because COCO's captions come after its long list of images."""
    with storage.open_file(file.address) as stream:
        head = stream.read(_SAMPLE)
        stream.seek(max(len(head), file.size - _SAMPLE))
        return bytes(head + stream.read())
