"""Takes any number of images through a model. Captions, features and the index all do it so."""

import pickle
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import batched, chain, islice
from queue import SimpleQueue

import pyarrow as pa

from raycap.models.errors import RaycapError
from raycap.models.images import DECODERS
from raycap.pipelines.entries import LOADED, Entry, in_blocks, load, load_warily
from raycap.pipelines.progress import progress

Worker = Callable[[pa.Table], pa.Table]  # from loaded images to a row for each
Results = Generator[tuple[list[Entry], pa.Table]]

FEW = 1024  # images, which take about as long as Ray and its actors do to start
# Images in a task: seconds of work, which is all that a dead actor loses.
_CPU_BLOCK, _GPU_BLOCK = 64, 512
_MOST_UNREAD = 1000  # in a row


def process(
    label: str, entries: Iterable[Entry], start: Callable[[], Worker], always_on_ray: bool = False
) -> Results:
    """Blocks of entries as they finish, with `LOADED`'s columns and those of `start()`'s worker.

    Up to `FEW` images are done in this process, in order, and more on Ray.
    """
    with ExitStack() as stack:
        advance = stack.enter_context(progress(label, None))
        backlog = stack.enter_context(closing(_Backlog(entries)))
        rest, few = iter(backlog), 0 if always_on_ray else FEW
        first = list(islice(rest, few + 1))
        if len(first) > few:
            from raycap.pipelines import cluster, pool  # Ray takes seconds to import

            stack.enter_context(cluster.connect())
            size = _GPU_BLOCK if cluster.gpus() else _CPU_BLOCK
            most = -(-(backlog.total or 0) // size)
            blocks = in_blocks(chain(first, rest), size)
            loader = pool.Loader(load, load_warily)
            results = pool.through_pool(blocks, partial(_Work, start), loader, most)
            stack.enter_context(closing(results))
        elif first:
            work, blocks = _Work(start), in_blocks(first, _CPU_BLOCK)
            results = ((block, work(load(block, threads=DECODERS))) for block in blocks)
        else:
            return

        unread = 0
        for block, rows in results:
            unread = unread + len(rows) if all(rows["unread"].to_pylist()) else 0
            if unread > _MOST_UNREAD:
                raise RaycapError(
                    f"{unread:,} images in a row could not be read, the last being "
                    f"{block[-1].image}: {rows['error'][-1]}. Check the store, and that every "
                    "node reaches it. Then run the command again."
                )
            yield block, rows
            advance.total = backlog.total
            advance(len(rows), len(rows) - rows["error"].null_count)


class _Work:
    def __init__(self, start: Callable[[], Worker]) -> None:
        self.worker = start()

    def __call__(self, images: pa.Table) -> pa.Table:
        return side_by_side(images.select(LOADED.names), self.worker(images))


def side_by_side(*tables: pa.Table) -> pa.Table:
    return pa.table({name: table[name] for table in tables for name in table.column_names})


class _Backlog:
    """The listing runs ahead of the work, into a file, so that the total is soon known."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.total: int | None = None
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        self._offsets: SimpleQueue[int | None] = SimpleQueue()
        self._failure: BaseException | None = None
        threading.Thread(target=self._fill, args=[entries], daemon=True).start()

    def __iter__(self) -> Iterator[Entry]:
        while (offset := self._offsets.get()) is not None and not self._failure:
            with self._lock:
                self._file.seek(offset)
                run = pickle.load(self._file)
            yield from run
        if self._failure:
            raise self._failure

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _fill(self, entries: Iterable[Entry]) -> None:
        count = 0
        try:
            for run in batched(entries, FEW + 1, strict=False):
                with self._lock:
                    offset = self._file.seek(0, 2)
                    pickle.dump(run, self._file)
                count += len(run)
                self._offsets.put(offset)
            self.total = count
        except BaseException as error:  # noqa: BLE001 - raised again in the reader's thread
            self._failure = error
        self._offsets.put(None)
