"""The one reader of users' tables: CSV, TSV, JSON Lines and Parquet, a row at a time."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic_core import from_json

from raycap.models.errors import RaycapError
from raycap.pipelines import containers, storage
from raycap.pipelines.data.text import DELIMITERS, read_lines, read_records

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_TOP = 50  # lines, in which the header must come
_WHOLE_LINE = "\x1f"  # the delimiter of a table with one column


class NoHeaderError(RaycapError):
    """The file lacks a column that is needed, and may be no table at all."""


class Column(NamedTuple):
    """A column to look for, whatever its letter case, spaces and punctuation."""

    role: str  # its best name. `--ROLE-column` gives another.
    usual: tuple[str, ...] = ()  # groups of equally good names, the better groups first
    given: str | None = None
    optional: bool = False

    def named(self, given: str | None) -> Column:
        return self._replace(given=given, optional=False) if given else self

    def candidates(self, names: Sequence[str]) -> list[str]:
        if self.given and self.given in names:
            return [name for name in names if name == self.given]
        for group in [[self.given]] if self.given else map(str.split, (self.role, *self.usual)):
            if found := [name for name in names if _bare(name) in map(_bare, group)]:
                return found
        return []


IMAGE = Column(
    "image",
    (
        "image_path img_path file_path path",
        "file_name file image_name image_file image_filename img img_name photo picture",
        "image_url image_uri url uri address",
        "image_id img_id",
    ),
)


class Table(ABC):
    unit = "line"  # what `rows` counts

    def __init__(self, address: str, wanted: Sequence[Column]) -> None:
        self.address = address
        header = self._read_header(wanted)
        self.found = self._find(header, wanted)  # each role's column
        self.names = [
            name if name and name not in header[:n] else f"{name or 'column'}_{n + 1}"
            for n, name in enumerate(header)
        ]

    @abstractmethod
    def rows(self, names: Sequence[str] | None = None) -> Iterator[tuple[int, Sequence[Any]]]:
        """The number, from 1, and the values of each row that is not empty. Text gives strings."""

    @abstractmethod
    def _read_header(self, wanted: Sequence[Column]) -> list[str]: ...

    def _find(self, header: Sequence[str], wanted: Sequence[Column]) -> dict[str, str]:
        if not header:
            raise NoHeaderError(f"{self.address} is empty.")
        for column in _missing(header, wanted):
            called = f"column {column.given!r}" if column.given else f"{column.role} column"
            raise NoHeaderError(
                f"{self.address} has no {called} among {', '.join(header)[:200]!r}. Add a header, "
                f"or name the column with --{column.role}-column."
            )
        found = {column.role: names for column in wanted if (names := column.candidates(header))}
        for role, names in found.items():
            if len(names) > 1:
                raise RaycapError(
                    f"{self.address}: both {names[0]!r} and {names[1]!r} could be the {role} "
                    f"column. Name one with --{role}-column."
                )
        return {role: name for role, (name,) in found.items()}


def open_table(address: str, wanted: Sequence[Column]) -> Table:
    """The header is the first row that holds all the `wanted` columns but the optional ones."""
    suffix = storage.suffix(address)
    if suffix == ".parquet":
        return _Parquet(address, wanted)
    return (_JsonLines if suffix in (".jsonl", ".ndjson") else _Delimited)(address, wanted)


class _Delimited(Table):
    def _read_header(self, wanted: Sequence[Column]) -> list[str]:
        top = list(islice(read_lines(self.address), _TOP))
        rows = [(n, cells, d) for d in DELIMITERS for n, cells in read_records(top, d)]
        # Failing a whole header, the likeliest row goes into the message.
        self._start, self._header, self._delimiter = min(
            rows,
            key=lambda row: (len(_missing(row[1], wanted)), len(row[1]) < 2, row[0], -len(row[1])),
            default=(0, [], ","),
        )
        if top and self._delimiter not in top[self._start - 1]:
            others = (d for d in DELIMITERS if d in top[self._start - 1])
            self._delimiter = next(others, _WHOLE_LINE)
        return self._header

    def rows(self, names: Sequence[str] | None = None) -> Iterator[tuple[int, Sequence[Any]]]:
        width = len(self.names)
        positions = [self.names.index(name) for name in names or ()]
        for number, cells in read_records(read_lines(self.address), self._delimiter):
            if number <= self._start or cells == self._header:  # again, where files were joined
                continue
            if len(cells) > width:
                raise RaycapError(
                    f"{self.address}, line {number} has {len(cells)} cells, and the header has "
                    f"{width}. Put double quotes around text that holds {self._delimiter!r}."
                )
            cells += [""] * (width - len(cells))
            yield number, [cells[position] for position in positions] if positions else cells


class _JsonLines(Table):
    def _read_header(self, wanted: Sequence[Column]) -> list[str]:
        keys: dict[str, Any] = {}
        for count, (_, record) in enumerate(self._records(), 1):
            keys |= record  # any row may bring a new key, such as a split for the few held out
            if count == _TOP and _missing(list(keys), wanted):
                break
        return list(keys)

    def rows(self, names: Sequence[str] | None = None) -> Iterator[tuple[int, Sequence[Any]]]:
        for number, record in self._records():
            yield number, list(map(record.get, names or self.names))

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(read_lines(self.address), 1):
            try:
                record = {} if line.isspace() else from_json(line)
            except ValueError:
                record = None
            if not isinstance(record, dict):
                raise RaycapError(
                    f"{self.address}, line {number}: expected one JSON object, "
                    f"not {line.strip()[:60]!r}."
                )
            if record:
                yield number, record


class _Parquet(Table):
    unit = "row"

    def _read_header(self, wanted: Sequence[Column]) -> list[str]:
        with reading_parquet(self.address):
            return list(containers.read_schema(self.address).names)

    def rows(self, names: Sequence[str] | None = None) -> Iterator[tuple[int, Sequence[Any]]]:
        rows = containers.read_columns(self.address, list(names or self.names))
        with reading_parquet(self.address):
            for number, values in enumerate(rows, 1):
                if names or any(value is not None for value in values):
                    yield number, values


@contextmanager
def reading_parquet(address: str) -> Iterator[None]:
    """Arrow's errors don't name the file."""
    try:
        yield
    except FileNotFoundError, PermissionError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise RaycapError(f"Can't read {address} as a whole Parquet file: {error}") from None


def _missing(header: Sequence[str], wanted: Sequence[Column]) -> list[Column]:
    return [column for column in wanted if not column.optional and not column.candidates(header)]


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
