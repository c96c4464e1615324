"""Flickr8k's and Flickr30k's layout: lines of `photo.jpg#0<tab>caption`, and lists of splits."""

import re
from collections.abc import Iterable, Iterator

from raycap.models.errors import RaycapError
from raycap.pipelines.data.annotations import Annotation, Source, Split
from raycap.pipelines.data.paths import normal
from raycap.pipelines.data.text import DELIMITERS, IMAGE_NAME, read_lines, read_records, read_start
from raycap.pipelines.storage import File

KEY = re.compile(r"(?P<image>.+?\.\w+)#(?P<number>\d+)")
_UNDIVIDED = re.compile(rf"{KEY.pattern}\s+(?P<caption>.*)", re.DOTALL)
_TOP = 50  # lines, in which the first caption must come
_LISTS: dict[str, Split] = {
    "trainimages.txt": "train",
    "devimages.txt": "val",
    "testimages.txt": "test",
}


def find_delimiter(address: str) -> str | None:
    """None for any other file, such as Flickr8k's judgements: `a.jpg  b.jpg#2  1  1  2`."""
    top = read_start(address).split("\n", _TOP)[:_TOP]
    for line in filter(KEY.search, top):
        for delimiter in DELIMITERS:
            for _, cells in read_records([line], delimiter):
                cells = list(filter(None, cells))
                if len(cells) > 1 and (KEY.fullmatch(cells[0]) or _parse(cells)):
                    return delimiter
    return None


def read(source: Source) -> Iterator[Annotation]:
    address, begun = source.file.address, False
    for line, cells in read_records(read_lines(address), find_delimiter(address) or "\t"):
        if found := _parse(list(filter(None, cells))):
            image, number, caption = found
            yield Annotation(image, caption, source, f"line {line}", source.split, number)
            begun = True
        elif begun or any(map(IMAGE_NAME.search, cells)):  # not a title or a header
            raise RaycapError(
                f"{address}, line {line}: expected a file name, #, a number, a tab and a caption, "
                f"not {' | '.join(cells)[:80]!r}."
            )


def _parse(cells: list[str]) -> tuple[str, str, str] | None:
    """The image, the caption's number, and the caption."""
    if len(cells) == 2:
        for key, caption in (cells, reversed(cells)):
            if (match := KEY.fullmatch(key)) and not KEY.fullmatch(caption):
                return match["image"], match["number"], caption
    elif len(cells) == 1 and (match := _UNDIVIDED.fullmatch(f"{cells[0]} ")):
        return match["image"], match["number"], match["caption"]
    return None


def split_of_list(file: File) -> Split | None:
    return _LISTS.get(".".join(file.name.lower().split(".")[-2:]))


def read_splits(lists: Iterable[File]) -> dict[str, Split]:
    """Each listed image's split, by its `normal` name."""
    splits: dict[str, Split] = {}
    for file in lists:
        if split := split_of_list(file):
            for number, line in enumerate(read_lines(file.address), 1):
                image = normal(line.strip(f'{DELIMITERS}" \n'))
                if IMAGE_NAME.search(image) and splits.setdefault(image, split) != split:
                    raise RaycapError(
                        f"{file.address}, line {number}: {image} is in both the {splits[image]} "
                        f"and the {split} split. Take it out of one."
                    )
    return splits


def with_splits(
    annotations: Iterable[Annotation], splits: dict[str, Split]
) -> Iterator[Annotation]:
    for annotation in annotations:
        name = normal(annotation.image)
        listed = splits.get(name) or splits.get(name.rpartition("/")[2])
        yield annotation if annotation.split or not listed else annotation._replace(split=listed)
