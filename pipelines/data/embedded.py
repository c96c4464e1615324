"""Images whose bytes are in a Parquet file, as Hugging Face keeps them."""

import logging
from collections.abc import Callable, Sequence
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq

from raycap.pipelines import containers, settings, storage
from raycap.pipelines.data.tables import IMAGE, reading_parquet
from raycap.pipelines.fingerprint import fingerprint
from raycap.pipelines.storage import File

log = logging.getLogger(__name__)

_BYTES = IMAGE._replace(usual=("image_bytes img jpg jpeg png webp photo picture", "bytes data"))
_LARGEST_GROUP = 2**25  # bytes
_FEW_ROWS = 16


def bytes_column(file: File, given: str | None) -> str | None:
    """None where a table only names its images."""
    if storage.suffix(file.address) != ".parquet":
        return None
    with reading_parquet(file.address):
        columns = containers.image_columns(containers.read_schema(file.address))
        for column in _BYTES.named(given).candidates(columns)[:1]:
            images = containers.ParquetImages(file.address, column)
            if any(map(images.read, range(min(len(images), _FEW_ROWS)))):
                return column
    return None


def row_files(file: File, column: str) -> Callable[[int], File]:
    """By row, from 0. Each is given the mean size, since its own would take reading it."""
    address = containers.row_addresses(file.address, column)
    size = file.size // len(containers.ParquetImages(file.address, column)) + 1
    return lambda row: File(address(row), size, file.modified)


def is_row(file: File) -> bool:
    container, place = containers.split(file.address)
    return place is not None and storage.suffix(container) == ".parquet"


def for_shuffling(files: Sequence[File]) -> list[File]:
    """Reading one row costs its whole row group, so rows in large groups are read from a copy."""
    copy = cache(_in_small_groups)

    def moved(file: File) -> File:
        table, place = containers.split(file.address)
        return file._replace(address=f"{copy(table)}{containers.INSIDE}{place}")

    return [moved(file) if is_row(file) else file for file in files]


def _in_small_groups(address: str) -> str:
    copy = settings.stored("tables", "v1", f"{fingerprint(storage.stat(address))}.parquet")
    with storage.open_file(address) as stream:
        table = pq.ParquetFile(stream, buffer_size=2**23, pre_buffer=False)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        if all(group.total_byte_size <= _LARGEST_GROUP for group in groups):
            return address
        if not storage.is_file(copy):
            log.info("%s has row groups too large to shuffle. Copying it to %s", address, copy)
            columns = containers.image_columns(table.schema_arrow)
            schema = pa.schema(map(table.schema_arrow.field, columns))
            plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
            with storage.writing(copy) as file, pq.ParquetWriter(file, schema, **plain) as writer:
                for batch in table.iter_batches(_FEW_ROWS, columns=columns):
                    writer.write_batch(batch)
    return copy
