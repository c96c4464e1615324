"""The Flickr8k layout: lines of `photo.jpg#0<tab>caption`, and perhaps a list for each split."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from raycap.models.errors import RaycapError
from raycap.pipelines import storage
from raycap.pipelines.data.annotations import Annotation, Split, read_text
from raycap.pipelines.storage import File

_LINE = re.compile(r"(?P<image>[^\t]+?)#\d+(?:\s(?P<caption>.*))?", re.DOTALL)
_LISTS: dict[str, Split] = {
    "trainimages.txt": "train",
    "devimages.txt": "val",
    "testimages.txt": "test",
}


def recognises(file: File, sample: bytes) -> bool:
    # Flickr8k also ships its captions lemmatised: "a dog run".
    return ".lemma." not in file.name and bool(re.search(rb"\.\w+#\d+\t", sample))


def read(sources: Sequence[File]) -> Iterator[Annotation]:
    source, *others = sources
    if others:
        raise RaycapError(
            f"Both {source.address} and {others[0].address} hold captions. Name the one to use."
        )
    splits = _read_splits(posixpath.dirname(source.address))
    for number, line in _lines(source):
        if not (match := _LINE.fullmatch(line)):
            raise RaycapError(
                f"{source.address}, line {number}: expected a file name, #, a number, a tab and "
                f"a caption, not {line[:60]!r}."
            )
        image = match["image"].strip()
        where = f"{source.name}, line {number}"
        yield Annotation(image, match["caption"] or "", where, splits.get(image), id=image)


def _read_splits(folder: str) -> dict[str, Split]:
    splits: dict[str, Split] = {}
    for file in storage.list_files(folder, recursive=False):
        split = _LISTS.get(".".join(file.name.lower().split(".")[-2:]))
        if split is None:
            continue
        for number, image in _lines(file):
            if splits.setdefault(image, split) != split:
                raise RaycapError(
                    f"{file.address}, line {number}: {image} is in both the {splits[image]} and "
                    f"the {split} split. Take it out of one."
                )
    return splits


def _lines(file: File) -> Iterator[tuple[int, str]]:
    # Not `splitlines`, which also breaks at characters that a caption may hold.
    for number, line in enumerate(re.split(r"\r\n?|\n", read_text(file.address)), 1):
        if line.strip():
            yield number, line.strip()
