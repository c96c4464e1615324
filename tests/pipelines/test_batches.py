from typing import NamedTuple
from unittest.mock import patch

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from raycap.pipelines.training import batches
from raycap.pipelines.training.batches import epoch_batches


class Numbers(NamedTuple):
    captions: range
    row_bytes: int = 0

    def read(self):
        filler = [bytes(self.row_bytes)] * len(self.captions)
        texts = [["x" * (number * 37 % 101)] for number in self.captions]
        return pa.table({"number": list(self.captions), "captions": texts, "filler": filler})


def pieces_of(sizes, row_bytes=0):
    starts = [sum(sizes[:n]) for n in range(len(sizes))]
    return [Numbers(range(a, a + n), row_bytes) for a, n in zip(starts, sizes, strict=True)]


def numbers(*arguments):
    return [batch["number"].to_pylist() for batch in epoch_batches(*arguments)]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.data())
def test_the_workers_take_as_many_steps_and_see_every_row_once(sizes, data):
    workers = data.draw(st.integers(1, min(sum(sizes), 5)))
    steps = data.draw(st.integers(1, sum(sizes) // workers))
    with patch.object(batches, "WINDOW", data.draw(st.integers(1, 50))):
        shares = [numbers(pieces_of(sizes), steps, n, workers, (0, 1)) for n in range(workers)]
    assert all(len(share) == steps and all(share) for share in shares)
    assert sorted(n for share in shares for batch in share for n in batch) == [*range(sum(sizes))]


def test_the_order_depends_on_the_seed_alone():
    first, again, other = (numbers(pieces_of([20] * 5), 4, 0, 1, (0, n)) for n in (1, 1, 2))
    assert first == again != other
    assert len({number // 20 for number in first[0]}) > 2  # pieces are mixed


def test_batches_hold_about_as_much_text():
    epoch = epoch_batches(pieces_of([64] * 25), 100, 0, 1, (0, 1))
    lengths = [sum(len(text) for (text,) in batch["captions"].to_pylist()) for batch in epoch]
    assert max(lengths) < 1.1 * min(lengths)  # drawn blindly, they would differ twofold


def test_memory_holds_a_few_windows_however_many_rows_there_are():
    row, before = 1000, pa.total_allocated_bytes()
    epoch = epoch_batches(pieces_of([512] * 400, row), 2000, 0, 1, (0, 1))
    peak = max(pa.total_allocated_bytes() for _ in epoch) - before
    assert peak < 8 * batches.WINDOW * row  # of the 50 windows in all
