"""Which images a job has done already. It is rebuilt from the rows, in a temporary file."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator

from raycap.pipelines.containers import INSIDE, split
from raycap.pipelines.entries import Entry
from raycap.pipelines.offline.inputs import ABSENT

_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -32768;
CREATE TABLE rows (image TEXT PRIMARY KEY, stamp, failed, part, listed) WITHOUT ROWID;
CREATE TABLE superseded (part, image, PRIMARY KEY (part, image)) WITHOUT ROWID;
CREATE TABLE containers (address TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TRIGGER supersede AFTER UPDATE OF part ON rows WHEN old.part IS NOT NULL BEGIN
    INSERT INTO superseded VALUES (old.part, old.image) ON CONFLICT DO NOTHING;
END;
"""
_PUT = """
INSERT INTO rows VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
SET stamp = excluded.stamp, failed = excluded.failed, part = excluded.part, listed = excluded.listed
"""


class Ledger:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()  # skipped, skipped_failed, repeated
        self._db = sqlite3.connect("", check_same_thread=False)  # on disk, and gone when we are
        self._db.executescript(_TABLES)

    def record(self, part: int, rows: Iterable[tuple[str, str | None, bool]]) -> None:
        """Each one's image, stamp and whether it failed. It supersedes any recorded before."""
        self._db.executemany(_PUT, ((*row, part, False) for row in rows))

    def to_do(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """The new and the changed, each once. An image that has vanished keeps its row."""
        run, last = self._db.execute, None
        for entry in entries:
            if (container := split(entry.image)[0]) != entry.image and container != last:
                run("INSERT OR IGNORE INTO containers VALUES (?)", [last := container])
            query = "SELECT stamp, failed, listed FROM rows WHERE image = ?"
            stamp, failed, listed = run(query, [entry.image]).fetchone() or (None, 0, 0)
            if listed:
                self.counts["repeated"] += 1
            elif stamp and entry.stamp in (stamp, ABSENT):
                run("UPDATE rows SET listed = 1 WHERE image = ?", [entry.image])
                self.counts["skipped"] += 1
                self.counts["skipped_failed"] += failed
            else:
                run(_PUT, (entry.image, None, False, None, True))
                yield entry
        for (container,) in run("SELECT address FROM containers"):  # what they no longer hold
            run("UPDATE rows SET part = NULL WHERE image = ? AND NOT listed", [container])
            self.drop_unlisted(container + INSIDE)

    def drop_unlisted(self, prefix: str) -> int:
        """Counts their rows as superseded. Gives how many."""
        query = "UPDATE rows SET part = NULL WHERE image > ? AND image < ? AND NOT listed AND part"
        return self._db.execute(f"{query} IS NOT NULL", [prefix, prefix + "\U0010ffff"]).rowcount

    def superseded(self, part: int) -> Iterator[str]:
        query = "SELECT image FROM superseded WHERE part = ?"
        return (image for (image,) in self._db.execute(query, [part]))
