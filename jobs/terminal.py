"""Results go to standard output, messages to standard error, and libraries' chatter to a file."""

import json
import logging
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from raycap.models.errors import RaycapError
from raycap.pipelines import settings
from raycap.pipelines.progress import console as messages

_MOST_LOG_BYTES = 2**24
_results = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
# A file name may hold characters that a terminal would obey.
_CONTROLS = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160)) if code != 10}


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else None)


def log_file() -> Path:
    return settings.home() / "raycap.log"


def take_over(verbose: bool) -> None:
    """Keep the real streams for ourselves, and point everyone else's elsewhere.

    Done on the file descriptors, because Ray's daemons and C++ libraries bypass `sys.stdout`.
    """
    _results.file = os.fdopen(os.dup(1), "w", 1, sys.stdout.encoding, "backslashreplace")
    messages.file = os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")
    if not verbose:
        full = log_file().exists() and log_file().stat().st_size > _MOST_LOG_BYTES
        with log_file().open("w" if full else "a") as file:
            os.dup2(file.fileno(), 2)
    os.dup2(2, 1)
    logger = logging.getLogger("raycap")
    logger.handlers, logger.propagate = [_Messages()], False
    logger.setLevel(logging.INFO)


@contextmanager
def reporting_failures() -> Iterator[None]:
    """What the user can mend gets one line and status 2. Anything else is a fault of ours."""
    try:
        yield
    except BrokenPipeError:  # as under `| head`
        sys.exit(141)
    except Exception as error:  # noqa: BLE001 - the traceback would go unseen, to the log
        if cause := _users_to_mend(error):
            tell(f"raycap: {' '.join(str(cause).split())}", "red")
            sys.exit(2)
        traceback.print_exc()
        summary = traceback.format_exception_only(error)[-1].strip().rpartition("\n")[2]
        tell(f"raycap failed: {summary}\nThe details are in {log_file()}", "red")
        sys.exit(1)


def _users_to_mend(error: BaseException | None) -> BaseException | None:
    while error is not None:
        wrapped = getattr(error, "cause", None)  # how Ray hands on a worker's error
        if wrapped is None and isinstance(error, RaycapError | OSError):
            return error
        error = wrapped or error.__cause__
    return None


def tell(message: str, style: str | None = None) -> None:
    messages.print(message.translate(_CONTROLS), style=style)


def show(line: str) -> None:
    _results.print(line.translate(_CONTROLS))


def show_json(value: object) -> None:
    print(json.dumps(value), file=_results.file)


def show_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Never cut to the terminal's width: a model's address is there to be copied."""
    lines = [list(header), *(list(map(_cell, row)) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        show("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)
