"""Finds a data set's annotation files and its images' folder."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from raycap.models.errors import RaycapError
from raycap.pipelines import storage
from raycap.pipelines.data import flickr, sidecars, tables
from raycap.pipelines.data.annotations import Annotation, Source, hints_of
from raycap.pipelines.data.embedded import bytes_column
from raycap.pipelines.data.finder import are_copies
from raycap.pipelines.data.paths import is_image
from raycap.pipelines.data.recognition import SUFFIXES, Reader, reader_for
from raycap.pipelines.data.splits import divide, split_of_file, split_of_folder
from raycap.pipelines.data.text import NotTextError
from raycap.pipelines.storage import File, suffix

# Their images are one level up.
_ANNOTATION_FOLDERS = ("annotations", "flickr8k_text", "caption_datasets", "karpathy", "captions")
# One of several files that hold a split between them.
_PART = re.compile(r"^metadata\.|(?<!\d)0\d\d|\d.*\.(?:parquet|tar)$")
_NOT_UTF_8 = re.compile("[\\udc80-\\udcff]")  # how Python keeps such bytes of a name


class NoCaptionsError(RaycapError):
    """There is no annotation file."""


def may_hold_captions(address: str) -> bool:
    return address.lower().endswith(SUFFIXES)


def read_annotations(source: str | Path) -> Iterator[Annotation]:
    """From a file or a folder, without looking for the images."""
    return Layout(source).annotations()


class Layout:
    """`source` is a folder, or an annotation file among the images' folders."""

    def __init__(self, source: str | Path) -> None:
        self.source, self.hints = storage.absolute(source), hints_of(source)
        self.misnamed: set[str] = set()  # files that no UTF-8 text could name
        self._files = self._list(self.source)
        if not self._files:
            raise RaycapError(f"There are no files at {source}. Check the address.")
        self.is_file = self._files[0].address == self.source
        self._folder = posixpath.dirname(self.source) if self.is_file else self.source

    @cached_property
    def images(self) -> tuple[str, list[File]]:
        """The folder that the images are somewhere under, and all its files."""
        root = self._folder
        if self.hints.images:
            root = storage.absolute(self.hints.images)
        elif posixpath.basename(root).lower() in _ANNOTATION_FOLDERS:
            own = self._list(root)
            root = root if any(is_image(f.address) for f in own) else posixpath.dirname(root)
        files = self._files if root == self.source else self._list(root)
        if not files:
            raise RaycapError(f"There are no files at {root}. Check the address.")
        return root, files

    def annotations(self) -> Iterator[Annotation]:
        root, images = self.images if self.hints.images else (self._folder, self._files)
        pairs = sidecars.Pairs(self._folder, root, images)
        found, refused = self._recognise(self._candidates(pairs))
        texts = [file for file in self._files if file.address.lower().endswith(sidecars.SUFFIXES)]
        paired = next(filter(pairs.images, texts), None)
        firsts = [files[0] for files in found.values()] + ([paired] if paired else [])
        if len(firsts) > 1:
            raise _both(*firsts[:2])
        if paired:
            return sidecars.read(self._sources(texts, by_name=False), pairs)
        if not found:
            raise self._no_captions(refused)
        ((reader, files),) = found.items()
        return self._read(reader, self._parts(files, refused))

    def _list(self, address: str) -> list[File]:
        files = storage.list_files(address)
        self.misnamed.update(file.address for file in files if _NOT_UTF_8.search(file.address))
        return [file for file in files if file.address not in self.misnamed]

    def _candidates(self, pairs: sidecars.Pairs) -> Iterator[File]:
        addresses = {file.address for file in self._files}
        for file in self._files:
            if may_hold_captions(file.address):
                name, _, kind = file.address.rpartition(".")
                about_one_image = kind.lower() in ("txt", "json") and pairs.images(file)
                # img2dataset writes a table of its downloads beside each shard or folder.
                log = kind == "parquet" and {f"{name}.tar", f"{name}_stats.json"} & addresses
                if not about_one_image and not (log and not bytes_column(file, None)):
                    yield file

    def _recognise(
        self, files: Iterable[File]
    ) -> tuple[dict[Reader, list[File]], dict[File, RaycapError]]:
        found: dict[Reader, list[File]] = defaultdict(list)
        refused: dict[File, RaycapError] = {}
        for file in files:
            try:
                if reader := reader_for(file, self.hints, self.is_file):
                    found[reader].append(file)
            except (NotTextError, tables.NoHeaderError) as error:  # a folder holds other files too
                refused[file] = error
        return found, refused

    def _no_captions(self, refused: dict[File, RaycapError]) -> NoCaptionsError:
        if refused:
            return NoCaptionsError(str(refused[max(refused, key=lambda file: file.size)]))
        return NoCaptionsError(
            f"Found no captions in {self.source}. raycap reads tables with an image and a caption "
            "column, x.txt beside x.jpg, WebDataset shards, and the files of COCO and Flickr8k."
        )

    def _parts(self, files: Sequence[File], refused: dict[File, RaycapError]) -> list[Source]:
        """Several files are one data set only where their names say so."""
        sources = self._sources(_without_copies(files))
        alone = {source.split: source for source in sources if not _PART.search(source.file.name)}
        for source in sources:
            other = alone.get(None) or alone.get(source.split) or source
            if other is not source:
                raise _both(source.file, other.file)
        if any(map(self._is_part, files)):
            for file, error in refused.items():  # a split must never go missing unseen
                if self._is_part(file) and suffix(file.name) == suffix(files[0].name):
                    raise error
        return sources

    def _is_part(self, file: File) -> bool:
        return bool(_PART.search(file.name) or split_of_file(self._label(file)))

    def _sources(self, files: Sequence[File], by_name: bool = True) -> list[Source]:
        labels = list(map(self._label, files))
        splits = [
            split_of_file(label) if by_name else split_of_folder(posixpath.dirname(label))
            for label in labels
        ]
        divided = divide(splits)
        return [
            Source(file, label, split if divided else self.hints.split, self.hints)
            for file, label, split in zip(files, labels, splits, strict=True)
        ]

    def _label(self, file: File) -> str:
        return file.address.removeprefix(self._folder).lstrip("/")

    def _read(self, reader: Reader, sources: Sequence[Source]) -> Iterator[Annotation]:
        near = storage.list_files(self._folder, recursive=False) if self.is_file else self._files
        splits = flickr.read_splits(file for file in near if file.address.lower().endswith(".txt"))
        for source in sources:
            yield from flickr.with_splits(reader(source), splits) if splits else reader(source)


def _without_copies(files: Sequence[File]) -> list[File]:
    """Without those that repeat a file of the same name in the folder above."""
    by_address = {file.address: file for file in files}

    def is_copy(file: File) -> bool:
        above = by_address.get(storage.join(file.address.rsplit("/", 2)[0], file.name))
        return (
            above is not None
            and above is not file
            and not _PART.search(file.name)
            and are_copies(above, file)
        )

    return [file for file in files if not is_copy(file)]


def _both(one: File, other: File) -> RaycapError:
    return RaycapError(
        f"Both {one.address} and {other.address} hold captions. Name the one to use, or keep one "
        "file for each split with train, val or test in its name."
    )
