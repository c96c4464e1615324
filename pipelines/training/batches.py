"""One worker's batches for an epoch, streamed from storage.

Workers read for themselves. Through Ray Data, copying rows from process to process took CPU time
from the training steps, and its equal shards leave out the rows that don't divide evenly.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raycap.pipelines.loading import Piece

WINDOW = 4096  # rows that are shuffled together. Memory holds a few windows, whatever the data
_READERS = 8


class _Span(NamedTuple):
    piece: Piece
    start: int
    stop: int

    def read(self) -> pa.Table:
        return self.piece.read()[self.start : self.stop]


def epoch_batches(
    pieces: Sequence[Piece], steps: int, rank: int, workers: int, seed: Sequence[int]
) -> Iterator[pa.Table]:
    """Exactly `steps` batches, since workers step together. Given one `seed`, the workers'
    batches hold every row once."""
    rng = np.random.default_rng(seed)
    shuffled = [pieces[n] for n in rng.permutation(len(pieces)).tolist()]
    start, stop = _cut(sum(len(piece.captions) for piece in pieces), workers)[rank]
    size = round((stop - start) / steps)
    windows = (_dealt(table, size, rng) for table in _read_ahead(_windows(shuffled, start, stop)))
    rows = next(windows)
    for first, last in _cut(stop - start, steps):
        while len(rows) < last - first:
            rows = pa.concat_tables([rows, next(windows)])
        yield rows[: last - first]
        rows = rows[last - first :]


def _cut(count: int, parts: int) -> list[tuple[int, int]]:
    return list(pairwise(count * n // parts for n in range(parts + 1)))


def _windows(pieces: Sequence[Piece], start: int, stop: int) -> list[list[_Span]]:
    """Rows `start` to `stop` of all the pieces end to end."""
    windows: dict[int, list[_Span]] = {}
    offset = 0
    for piece in pieces:
        first, last = max(start, offset), min(stop, offset + len(piece.captions))
        if first < last:
            span = _Span(piece, first - offset, last - offset)
            windows.setdefault((first - start) // WINDOW, []).append(span)
        offset += len(piece.captions)
    return list(windows.values())


def _read_ahead(windows: Sequence[Sequence[_Span]]) -> Iterator[pa.Table]:
    """Each window, while the next is being read."""
    with ThreadPoolExecutor(_READERS) as pool:
        reading = pool.map(_Span.read, windows[0])
        for following in [*windows[1:], []]:
            table = pa.concat_tables(reading)
            reading = pool.map(_Span.read, following)
            yield table


def _dealt(window: pa.Table, size: int, rng: np.random.Generator) -> pa.Table:
    """Shuffled so that any `size` rows in a row hold about as much text. Every step waits for the
    worker that has the most."""
    lengths = np.array([sum(map(len, own)) for own in window["captions"].to_pylist()])
    by_length = np.lexsort((rng.random(len(window)), lengths))
    piles = [rng.permutation(pile) for pile in np.array_split(by_length, size)]
    turns = np.concatenate([np.arange(len(pile)) for pile in piles])
    return window.take(np.concatenate(piles)[turns.argsort(kind="stable")])
