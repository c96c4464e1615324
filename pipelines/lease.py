"""One writer at a time, whichever machines they are on. A dead one's turn ends by itself."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from filelock import FileLock, Timeout

from raycap.models.errors import RaycapError
from raycap.pipelines import s3, storage

log = logging.getLogger(__name__)

_BEAT = 2  # seconds between a holder's signs of life, on S3
_SILENCE = 15  # after which it counts as dead


class BusyError(RaycapError):
    """Another job holds the lease."""


@contextmanager
def lease(folder: str, wait: bool = False) -> Iterator[Callable[[], None]]:
    """The right to write in `folder`. Gives a check to call before each write, which raises if
    this job was taken for dead. A live holder is waited for, or else is an error."""
    address = storage.join(folder, "_lease")
    held = _OnDisk(address) if storage.is_local(address) else _OnS3(address)
    if not held.take():
        if not wait:
            raise BusyError(f"Another job is writing to {folder}. Let it finish, or stop it.")
        log.info("Waiting for another job that is writing to %s.", folder)
        while not held.take():
            time.sleep(0.5)
    try:
        yield held.check
    finally:
        held.release()


class _OnDisk:
    def __init__(self, address: str) -> None:
        self.lock = FileLock(address, thread_local=False)

    def take(self) -> bool:
        with suppress(Timeout):
            self.lock.acquire(timeout=1)
        return self.lock.is_locked

    def check(self) -> None:
        """The kernel never takes a lock from the living."""

    def release(self) -> None:
        self.lock.release()


class _OnS3:
    """An object that only conditional writes replace. Others watch it change, and trust no clock
    but their own."""

    def __init__(self, address: str) -> None:
        self.address, self.owner = address, uuid.uuid4().hex
        self.tag: str | None = None
        self.writing, self.released = threading.Lock(), threading.Event()

    def take(self) -> bool:
        tag, holder = self._read()
        if holder:
            log.info("Waiting up to %d s to see if an earlier job is still alive.", _SILENCE)
        for _ in range(_SILENCE if holder else 0):
            time.sleep(1)
            if (seen := self._read())[0] != tag:
                if seen[1]:
                    return False
                tag = seen[0]
                break
        self.tag = tag
        if taken := self._write(self.owner):
            threading.Thread(target=self._beat, daemon=True).start()
        return taken

    def check(self) -> None:
        if not self._write(self.owner):
            raise BusyError(f"Another job has taken {self.address} while this one was silent.")

    def release(self) -> None:
        self.released.set()
        with suppress(OSError, RaycapError):  # then it runs out by itself
            self._write("")

    def _beat(self) -> None:
        while not self.released.wait(_BEAT):
            with suppress(OSError, RaycapError):  # `check` will tell
                self._write(self.owner)

    def _write(self, holder: str) -> bool:
        with self.writing:
            if holder and self.released.is_set():
                return False
            condition = {"IfMatch": self.tag} if self.tag else {"IfNoneMatch": "*"}
            try:
                body = f"{holder}\n{uuid.uuid4()}"  # a new body gets a new tag
                self.tag = self._call("put_object", Body=body, **condition)["ETag"]
            except s3.PreconditionError, FileNotFoundError:
                tag, found = self._read()
                if found != self.owner:  # or else ours went through, and its answer was lost
                    return False
                self.tag = tag
            return True

    def _read(self) -> tuple[str | None, str]:
        try:
            found = self._call("get_object")
        except FileNotFoundError:
            s3.call("head_bucket", self.address)  # a missing bucket is an error
            return None, ""
        return found["ETag"], found["Body"].decode().partition("\n")[0]

    def _call(self, operation: str, **arguments: Any) -> Any:
        return s3.call(operation, self.address, Key=s3.split(self.address)[1], **arguments)
