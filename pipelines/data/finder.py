"""Which file an annotation means, wherever the data set keeps its images."""

import posixpath
import re
from collections.abc import Sequence

from raycap.models.errors import RaycapError
from raycap.models.images import MAX_BYTES
from raycap.pipelines import storage
from raycap.pipelines.data.annotations import Annotation
from raycap.pipelines.data.paths import is_image, normal, stem
from raycap.pipelines.data.splits import split_of_folder
from raycap.pipelines.storage import File

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|\w+://")


class Finder:
    """Among `files`, which are all those under `root`."""

    def __init__(self, root: str, files: Sequence[File]) -> None:
        self._root, self._given_root = normal(root), root
        self._files = {normal(file.address): file for file in files}
        self._endings: dict[int, dict[str, list[File]]] = {}  # by how many parts they have
        self._outside: dict[str, dict[str, File]] = {}  # by folder
        self._moved: dict[File, str] = {}

    def find(self, annotation: Annotation) -> File | None:
        name, source = normal(annotation.image), annotation.source
        if not name:
            return None
        if source.hints.images:
            path = name if _ABSOLUTE.match(name) else f"{self._root}/{name}"
            found = self._files.get(path) or self._by_ending(annotation, name)
            return found or self._by_tail(annotation, name)
        if _ABSOLUTE.match(name):
            return self._at(name) or self._by_tail(annotation, name)
        beside = f"{source.file.address.rpartition('/')[0]}/{name}"
        if "../" in name:
            return self._at(beside)
        return self._files.get(normal(beside)) or self._by_ending(annotation, name)

    def _at(self, address: str) -> File | None:
        """Anywhere, not only under the root."""
        if found := self._files.get(address):
            return found
        if not address.startswith(("/", "s3://")):
            return None
        scheme = "s3://" if address.startswith("s3://") else ""
        folder, name = posixpath.split(scheme + posixpath.normpath(address.removeprefix(scheme)))
        if folder not in self._outside:
            listed = storage.list_files(folder, recursive=False)
            self._outside[folder] = {normal(file.name): file for file in listed}
        return self._outside[folder].get(normal(name))

    def _by_tail(self, annotation: Annotation, name: str) -> File | None:
        """For a path that was written on another machine, or before the images moved."""
        parts = name.split("/")
        tails = (posixpath.join(self._root, *parts[n:]) for n in range(1, len(parts)))
        found = next(filter(None, map(self._files.get, tails)), None)
        if found and (other := self._moved.setdefault(found, name)) != name:
            raise RaycapError(
                f"{annotation.where}: {found.address} could be {name} or {other}. "
                "Give the images' present paths."
            )
        return found

    def _by_ending(self, annotation: Annotation, name: str) -> File | None:
        """The file whose path ends with `name`, which may lack its suffix or differ in case."""
        matches = self._ending_with(name)
        if is_image(name):
            matches = [file for file in matches if _lower(file).endswith(name.casefold())]
        source = annotation.source
        if source.file.name.startswith("metadata.") and not source.hints.images:
            folder = source.file.address.removesuffix(source.file.name)  # which it alone describes
            matches = [file for file in matches if file.address.startswith(folder)]
        return (
            self._choose(annotation, name, matches)
            if len(matches) > 1
            else next(iter(matches), None)
        )

    def _ending_with(self, name: str) -> list[File]:
        parts = name.count("/") + 1
        if parts not in self._endings:
            index = self._endings[parts] = {}
            for path, file in self._files.items():
                ending = "/".join(path.rsplit("/", parts)[-parts:])
                index.setdefault(stem(ending).casefold(), []).append(file)
        return self._endings[parts].get(stem(name).casefold(), [])

    def _choose(self, annotation: Annotation, name: str, matches: list[File]) -> File:
        def in_its_split(file: File) -> bool:
            folder = posixpath.dirname(file.address).removeprefix(self._given_root)
            return annotation.split is not None and split_of_folder(folder) == annotation.split

        matches = [file for file in matches if normal(file.address).endswith(name)] or matches
        matches = [f for f in matches if normal(f.address) == f"{self._root}/{name}"] or matches
        first, *others = sorted(filter(in_its_split, matches)) or matches
        for other in others:
            if not are_copies(first, other):
                raise RaycapError(
                    f"{annotation.where}: {annotation.image} could be {first.address} or "
                    f"{other.address}. Give its folder too, or name one with --images."
                )
        return first


def are_copies(one: File, other: File) -> bool:
    """Kaggle's Flickr30k holds everything twice."""
    return one.size == other.size <= MAX_BYTES and storage.read(one.address) == storage.read(
        other.address
    )


def _lower(file: File) -> str:
    return normal(file.address).casefold()
