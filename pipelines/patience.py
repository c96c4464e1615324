"""Waiting out a store's passing failures."""

import errno
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf

from raycap.models.errors import RaycapError

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 4  # seconds
_PASSING_CODES = errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN
# pyarrow tells S3's failures apart only in its messages.
_PASSING_ON_S3 = re.compile(
    r"AWS Error (NETWORK_CONNECTION|INTERNAL_FAILURE|SLOW_DOWN|SERVICE_UNAVAILABLE|THROTTLING"
    r"|REQUEST_TIMEOUT|NO_SUCH_UPLOAD|UNKNOWN \(HTTP status (5\d\d|429)\))"
)

_seconds = 0.0  # a command that someone waits for fails at once
_failing_since: dict[bool, float] = {}  # for S3, and for disks: threads share one wait


class OutageError(RaycapError):
    """A failure that may pass, but has not yet."""


def allowed() -> float:
    """How long a job waits for its store, in seconds."""
    try:
        return float(os.environ.get("RAYCAP_PATIENCE") or 600)
    except ValueError:
        raise RaycapError("RAYCAP_PATIENCE must be a number of seconds.") from None


@contextmanager
def waiting(seconds: float) -> Iterator[None]:
    """Inside the block, all of this process's threads wait that long for a store to come back."""
    global _seconds
    before, _seconds = _seconds, seconds
    _failing_since.clear()
    try:
        yield
    finally:
        _seconds = before


def patiently[T](address: str, action: Callable[[], T], at_most: float = inf) -> T:
    """`action`, on the file at `address`, tried again for as long as its failure may pass."""
    store, since, pause = address.startswith("s3://"), inf, 0.25
    while True:
        try:
            result = action()
        except OSError as error:
            if not _may_pass(error):
                raise
            now = time.monotonic()
            since = min(since, _failing_since.setdefault(store, now))
            if now - since >= min(_seconds, at_most):
                raise OutageError(
                    f"Can't reach {address} ({error}). Check the store, and run the command again."
                ) from error
            if since == now and at_most == inf:
                log.warning(f"Waiting up to {_seconds:.0f} s for the store: {error}")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        else:
            _failing_since.pop(store, None)
            return result


def _may_pass(error: OSError) -> bool:
    return (
        isinstance(error, ConnectionError)
        or error.errno in _PASSING_CODES
        or bool(_PASSING_ON_S3.search(str(error)))
    )
