"""A job's results, as a folder of Parquet files that it adds to as it goes."""

import json
import re
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raycap.models.errors import RaycapError
from raycap.pipelines import storage
from raycap.pipelines.containers import read_schema
from raycap.pipelines.offline.ledger import Ledger

FORMAT = 1
COMMIT_SECONDS = 15.0
_COMMIT_BYTES = 32 * 2**20
_PART = re.compile(r"part-(\d+)-[0-9a-f]+\.parquet")
_AT_ONCE = 16  # parts that are read side by side


class Parts:
    """Rows have an `image`, a `stamp` and an `error`. A later one supersedes an earlier."""

    def __init__(self, folder: str, check_lease: Callable[[], None] = lambda: None) -> None:
        self.folder, self._check_lease = folder, check_lease
        names = (file.name for file in storage.scan(folder, recursive=False))
        self._names = sorted(
            (int(part[1]), part[0]) for part in map(_PART.fullmatch, names) if part
        )
        self._recorded: list[tuple[int, str]] = []

    def settings(self) -> dict[str, Any] | None:
        """Those that made its rows."""
        if not storage.is_file(address := storage.join(self.folder, "_job.json")):
            return None
        try:
            settings = dict(json.loads(storage.read(address)))
        except ValueError:
            raise RaycapError(f"{address} is damaged. Choose another output.") from None
        if settings.pop("format", None) != FORMAT:
            raise RaycapError(f"{self.folder} was made by a newer raycap. Upgrade raycap.")
        return settings if self._names else None

    def begin(self, settings: Mapping[str, Any]) -> None:
        document = json.dumps({"format": FORMAT, **settings}, indent=2)
        storage.write(storage.join(self.folder, "_job.json"), document.encode())

    def record_in(self, ledger: Ledger) -> None:
        self._recorded = list(self._names)
        for position, table in enumerate(self.read(["image", "stamp", "error"])):
            columns = table["image"], table["stamp"], table["error"].is_valid()
            ledger.record(position, zip(*(c.to_pylist() for c in columns), strict=True))

    def read(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        addresses = [storage.join(self.folder, name) for _, name in self._names]
        width = _AT_ONCE if columns and not storage.is_local(self.folder) else 1
        with ThreadPoolExecutor(width) as threads:
            for start in range(0, len(addresses), width):
                some = addresses[start : start + width]
                yield from threads.map(lambda part: storage.read_table(part, columns), some)

    def add(self, tables: Iterable[pa.Table]) -> None:
        """Commits every few seconds, even while no table comes, and on the way out of a failure."""
        first = self._names and storage.join(self.folder, self._names[0][1])
        schema = read_schema(first) if first else None
        with self._committing() as put:
            for table in tables:
                if schema and (odd := [f for f in table.schema if f not in list(schema)]):
                    raise RaycapError(
                        f"{odd[0].name} is {odd[0].type} now, unlike in the rows that "
                        f"{self.folder} has. Choose another output."
                    )
                schema = None
                put(table)

    def rows(self) -> Iterator[dict[str, Any]]:
        """As users get them."""
        for table in self.read():
            for batch in table.drop_columns("stamp").to_batches(1024):
                yield from batch.to_pylist()

    @contextmanager
    def _committing(self) -> Iterator[Callable[[pa.Table], None]]:
        waiting: list[pa.Table] = []
        lock, ended, size = threading.RLock(), threading.Event(), 0

        def commit() -> None:
            nonlocal size
            with lock:
                if waiting:
                    self._write(pa.concat_tables(waiting))
                    waiting.clear()
                    size = 0

        def keep_committing() -> None:
            while not ended.wait(COMMIT_SECONDS):
                commit()

        def put(table: pa.Table) -> None:
            nonlocal size
            if timer.done():
                timer.result()
            with lock:
                waiting.append(table)
                if (size := size + table.nbytes + 2**13) > _COMMIT_BYTES:
                    commit()

        with ThreadPoolExecutor(1) as thread:
            timer = thread.submit(keep_committing)
            try:
                yield put
            finally:
                ended.set()
                timer.result()
                commit()

    def _write(self, table: pa.Table) -> None:
        number = self._names[-1][0] + 1 if self._names else 0
        name = f"part-{number:06}-{uuid.uuid4().hex[:8]}.parquet"
        self._check_lease()
        storage.write_table(storage.join(self.folder, name), table.combine_chunks())
        self._names.append((number, name))

    def superseded(self, ledger: Ledger) -> Iterator[tuple[tuple[int, str], pa.Table, pa.Array]]:
        """Each part that has superseded rows, its table, and which they are."""
        for position, part in enumerate(self._recorded):
            if images := list(ledger.superseded(position)):
                table = storage.read_table(storage.join(self.folder, part[1]))
                yield part, table, pc.is_in(table["image"], pa.array(images))

    def drop_superseded(self, ledger: Ledger) -> None:
        """Oldest first, so that a crash never leaves an old row without its successor."""
        for part, table, gone in self.superseded(ledger):
            self._check_lease()
            if rest := table.filter(pc.invert(gone)):
                storage.write_table(storage.join(self.folder, part[1]), rest)
            else:
                storage.delete(storage.join(self.folder, part[1]))
                self._names.remove(part)
