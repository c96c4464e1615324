"""What a model trained on, as hashes: its images, so that no score includes them, and its
sentences, to tell a new caption from a remembered one."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


def _hash(key: str) -> int:
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], signed=True)


@dataclass(frozen=True)
class Seen:
    hashes: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))  # sorted

    def plus(self, keys: Iterable[str]) -> "Seen":
        return Seen(np.union1d(self.hashes, np.fromiter(map(_hash, keys), np.int64)))

    def __contains__(self, key: object) -> bool:
        value = _hash(str(key))
        place = self.hashes.searchsorted(value)
        return bool(place < len(self.hashes) and self.hashes[place] == value)
