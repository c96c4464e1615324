"""Reading many small files, where each request to a bucket takes a while."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

from raycap.pipelines.progress import progress

_BATCH = 256  # a future for each of a million items would cost more than the reading


def in_threads[T, R](
    label: str, work: Callable[[T], R], items: Sequence[T], threads: int = 16
) -> Iterator[R]:
    """In order, with a progress bar."""
    size = min(_BATCH, len(items) // threads + 1)
    with progress(label, len(items)) as advance, ThreadPoolExecutor(threads) as pool:
        for results in pool.map(
            lambda batch: list(map(work, batch)), batched(items, size, strict=False)
        ):
            advance(len(results))
            yield from results
