"""Users' text files: lines, and the cells that a spreadsheet makes of them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, tee

from raycap.models.errors import RaycapError
from raycap.models.images import SUFFIXES
from raycap.pipelines import storage

DELIMITERS = "\t,;|"
_LONGEST_LINE = 2**24  # characters
_IMAGE_NAME = re.compile(rf"(?:{'|'.join(map(re.escape, SUFFIXES))})\b", re.IGNORECASE)


class NotTextError(RaycapError):
    def __init__(self, address: str, line: int) -> None:
        super().__init__(f"{address}, line {line}: this is not UTF-8 text. Save the file as UTF-8.")


def read_text(address: str) -> str:
    return "".join(read_lines(address, longest=-1))


def read_lines(address: str, longest: int = _LONGEST_LINE) -> Iterator[str]:
    """Each with its newline. Only CR and LF end a line, unlike in `str.splitlines`."""
    number = 0
    with io.TextIOWrapper(
        io.BufferedReader(storage.open_file(address), 2**20), "utf-8-sig"
    ) as file:
        try:
            for number, line in enumerate(iter(partial(file.readline, longest), ""), 1):
                if len(line) == longest:
                    raise RaycapError(f"{address}, line {number} is over {longest:,} characters.")
                yield line
        except UnicodeDecodeError as error:
            before = error.object.count(b"\n", 0, error.start)
            raise NotTextError(address, number + before + 1) from None


def read_records(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line number and its cells, without padding or empty cells at the end.

    Quotes that break CSV's rules are text, so that a stray one never swallows the rows below.
    """
    lines, number = iter(lines), 1
    while line := next(lines, ""):
        quoted = None
        if '"' in line:
            lines, ahead = tee(lines)
            quoted = _unquote(chain([line], ahead), delimiter)
        cells, length = quoted or (line.split(delimiter), 1)
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells
        for _ in islice(lines, length - 1):
            pass
        number += length


def _unquote(lines: Iterator[str], delimiter: str) -> tuple[list[str], int] | None:
    """The first row, and how many lines it takes."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return None
    if reader.line_num > 1:
        inside = (line for cell in cells if "\n" in cell for line in cell.split("\n"))
        if any(delimiter in line and _IMAGE_NAME.search(line) for line in inside):
            return None  # these are rows, between two stray quotes
    return cells, reader.line_num
