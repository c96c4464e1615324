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
_START = 2**16  # characters
_LONGEST = 2**24  # characters in a line
IMAGE_NAME = re.compile(rf"(?:{'|'.join(map(re.escape, SUFFIXES))})\b", re.IGNORECASE)


class NotTextError(RaycapError):
    def __init__(self, address: str, error: UnicodeDecodeError, lines_read: int = 0) -> None:
        line = lines_read + error.object.count(b"\n", 0, error.start) + 1
        super().__init__(f"{address}, line {line}: this is not UTF-8 text. Save the file as UTF-8.")


def read_text(address: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(storage.read(address)), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise NotTextError(address, error) from None


def read_start(address: str) -> str:
    """Enough to recognise a format by."""
    with _open(address) as file:
        try:
            return file.read(_START)
        except UnicodeDecodeError as error:
            raise NotTextError(address, error) from None


def read_lines(address: str) -> Iterator[str]:
    """Each with its newline. Only CR and LF end a line, unlike in `str.splitlines`."""
    number = 0
    with _open(address) as file:
        try:
            for number, line in enumerate(iter(partial(file.readline, _LONGEST), ""), 1):
                if len(line) == _LONGEST:
                    raise RaycapError(f"{address}, line {number} is over {_LONGEST:,} characters.")
                yield line
        except UnicodeDecodeError as error:
            raise NotTextError(address, error, number) from None


def _open(address: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BufferedReader(storage.open_file(address), 2**20), "utf-8-sig")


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
        if any(delimiter in line and IMAGE_NAME.search(line) for line in inside):
            return None  # these are rows, between two stray quotes
    return cells, reader.line_num
