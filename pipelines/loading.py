"""The Ray Data stages before the CNN. They import no torch, so their workers start quickly."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from raycap.models.errors import ImageError, RaycapError
from raycap.models.images import SIDE, try_decode
from raycap.pipelines import storage
from raycap.pipelines.fingerprint import digest


def read_images(batch: pa.Table) -> pa.Table:
    """image, digest → digest, data."""
    addresses, digests = batch["image"].to_pylist(), batch["digest"].to_pylist()
    with ThreadPoolExecutor(8) as pool:
        files = list(pool.map(storage.read, addresses))
    for address, expected, data in zip(addresses, digests, files, strict=True):
        if digest(data) != expected:  # its features would be stored as another image's
            raise RaycapError(f"{address} changed while it was being read. Run the command again.")
    return pa.table({"digest": digests, "data": pa.array(files, pa.large_binary())})


def decode_images(batch: pa.Table) -> pa.Table:
    """digest, data → digest, error, pixels. A bad image is black, so that batches keep shape."""
    images = [try_decode(data.as_py()) for data in batch["data"]]
    errors = [str(image) if isinstance(image, ImageError) else None for image in images]
    black = bytes(SIDE * SIDE * 3)
    pixels = [black if isinstance(image, ImageError) else image.tobytes() for image in images]
    return pa.table(
        {"digest": batch["digest"], "error": pa.array(errors, pa.string()), "pixels": pixels}
    )
