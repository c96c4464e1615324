"""Splits for data that lacks them."""

from raycap.pipelines.data.annotations import Split
from raycap.pipelines.fingerprint import digest

_HELD_OUT = 0.1  # for each of val and test


def assign_split(key: str) -> Split:
    """Depends on nothing but `key`, so adding or removing other images never moves one."""
    position = int(digest(key.encode())[:8], 16) / 16**8
    return "val" if position < _HELD_OUT else "test" if position < 2 * _HELD_OUT else "train"
