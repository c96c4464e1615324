"""Reading many small files, where each request to a bucket takes a while."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from raycap.pipelines.progress import progress

_T = TypeVar("_T")
_R = TypeVar("_R")
_BATCH = 256  # a future for each of a million items would cost more than the reading


def in_threads(
    label: str, work: Callable[[_T], _R], items: Sequence[_T], threads: int = 16
) -> Iterator[_R]:
    """In order, with a progress bar."""
    size = min(_BATCH, len(items) // threads + 1)
    batches = (items[start : start + size] for start in range(0, len(items), size))
    with progress(label, len(items)) as advance, ThreadPoolExecutor(threads) as pool:
        for results in pool.map(lambda batch: list(map(work, batch)), batches):
            advance(len(results))
            yield from results
