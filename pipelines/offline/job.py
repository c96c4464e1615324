"""The resumable job: whatever happens on the way, it ends with one row for each image."""

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import Any

import pyarrow as pa

from raycap.pipelines.entries import LOADED, Entry
from raycap.pipelines.offline.ledger import Ledger
from raycap.pipelines.offline.parts import Parts
from raycap.pipelines.stage import Results

Work = Callable[[Iterable[Entry]], Results]
Columns = Callable[[list[Entry], pa.Table], dict[str, Any]]


class Job:
    def __init__(self, work: Work, more: Columns) -> None:
        """`more` gives the columns that the driver adds to a block's rows."""
        self.work, self.more = work, more
        self.ledger, self._began = Ledger(), time.monotonic()
        self.done = self.failed = 0
        self.first_failure: str | None = None

    def run(self, entries: Iterable[Entry], parts: Parts) -> None:
        """Afterwards `parts` has a row for every entry, and may still have superseded ones."""
        parts.record_in(self.ledger)
        with closing(self.rows(entries)) as rows:
            parts.add(rows)

    def rows(self, entries: Iterable[Entry]) -> Generator[pa.Table]:
        with closing(self.work(self.ledger.to_do(entries))) as results:
            for block, made in results:
                yield self._table(block, made)

    def _table(self, block: list[Entry], made: pa.Table) -> pa.Table:
        errors, unread = made["error"].to_pylist(), made["unread"].to_pylist()
        failures = [f"{e.image}: {error}" for e, error in zip(block, errors, strict=True) if error]
        self.done += len(block)
        self.failed += len(failures)
        self.first_failure = self.first_failure or next(iter(failures), None)
        # Without a stamp, an image is tried again by the next run.
        stamps = [None if again else e.stamp for e, again in zip(block, unread, strict=True)]
        own = made.drop_columns(LOADED.names)
        if failures:
            good = [None if error else row for row, error in enumerate(errors)]
            own = own.take(pa.array(good, pa.int64()))
        return pa.table(
            {"image": [entry.image for entry in block]}
            | {name: own[name] for name in own.column_names}
            | {"error": made["error"], **self.more(block, made)}
            | {"stamp": pa.array(stamps, pa.string())}
        )

    def summary(self) -> dict[str, Any]:
        counts = self.ledger.counts
        return {
            "images": self.done + counts["skipped"],
            "done": self.done,
            "skipped": counts["skipped"],
            "failed": self.failed + counts["skipped_failed"],
            "repeated": counts["repeated"],
            "seconds": time.monotonic() - self._began,
        }

    def describe(self) -> str:
        summary = self.summary()
        rate = f", {self.done / summary['seconds']:,.1f} a second" if self.done else ""
        such_as = f" The first is {self.first_failure}." if self.first_failure else ""
        sentences = {
            "images": "Went through {done:,} images in {seconds:,.0f} s{rate}.",
            "skipped": "{skipped:,} were done before.",
            "repeated": "{repeated:,} were listed again, and count once.",
            "failed": "{failed:,} of {images:,} images failed.{such_as}",
        }
        text = " ".join(sentence for key, sentence in sentences.items() if summary[key])
        return text.format(**summary, rate=rate, such_as=such_as)
