"""As many photos as a benchmark wants, made from the few that it is given."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from raycap.models.pictures import clouds, enlarged
from raycap.pipelines import containers, storage
from raycap.pipelines.offline.inputs import Inputs

_DISTINCT, _DISTINCT_LARGE = 256, 32
_FOLDER = 10_000  # links to one file, of which a file system allows only so many


def originals(folder: str | None, megapixels: float | None = None) -> list[bytes]:
    """Without a folder, made-up pictures of 640 × 480."""
    count = _DISTINCT_LARGE if megapixels else _DISTINCT
    entries = islice(Inputs([folder]), count) if folder else ()
    files = [containers.read(entry.image) for entry in entries] or clouds(_DISTINCT_LARGE)
    return [enlarged(data, megapixels) for data in files] if megapixels else files


def copies(folder: str, files: Sequence[bytes], count: int) -> list[str]:
    """The addresses of `count` files in `folder`. On disk they are links."""
    addresses = [f"{folder}/{n // _FOLDER}/{n}.jpg" for n in range(count)]
    if not storage.is_local(folder):
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(storage.write, addresses, cycle(files)))
        return addresses
    for n, address in enumerate(addresses):
        if (place := n % _FOLDER) < len(files):
            Path(address).parent.mkdir(parents=True, exist_ok=True)
            Path(address).write_bytes(files[place])
        else:
            os.link(addresses[n - place + place % len(files)], address)
    return addresses
