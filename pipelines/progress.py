"""Progress on standard error: a bar in a terminal, and elsewhere a line now and then."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

log = logging.getLogger(__name__)

# File names and captions are users' text: nothing in them is markup.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_LINE_SECONDS = 60


class Meter:
    """Call it to advance. `total` may be None until it is known."""

    def __init__(self, bar: Progress, label: str, total: int | None) -> None:
        self.label, self.total, self.done, self.errors = label, total, 0, 0
        self._bar, self._task = bar, bar.add_task(label, total=total, status="")
        self._said, self._first = time.monotonic(), 0.0

    def __call__(self, count: int, errors: int = 0) -> None:
        self.done += count
        self.errors += errors
        self._bar.update(self._task, total=self.total, advance=count, status=self._status())
        if self._bar.disable and time.monotonic() - self._said > _LINE_SECONDS:
            self._said = time.monotonic()
            log.info("%s: %s", self.label, self._status())

    def _status(self) -> str:
        parts = [f"{self.done:,} of {'?' if self.total is None else format(self.total, ',')}"]
        if self.errors:
            parts.append(f"{self.errors:,} failed")
        # Actors' first blocks finish together, which says nothing of the rate.
        self._first = self._first or time.monotonic()
        if rate := self._bar.tasks[0].speed if time.monotonic() - self._first > 3 else None:
            parts.append(f"{rate:,.1f} a second")
        if rate and self.total is not None:
            parts.append(f"{timedelta(seconds=round((self.total - self.done) / rate))} left")
        return ", ".join(parts)


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Meter]:
    with Progress(
        TextColumn(label, markup=False),
        BarColumn(20),
        TextColumn("{task.fields[status]}"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        yield Meter(bar, label, total)
