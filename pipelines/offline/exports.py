"""A finished job's rows in other formats. None replaces a user's own file unasked."""

import csv
import hashlib
import io
import json
import logging
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from raycap.models.errors import RaycapError
from raycap.pipelines import containers, storage
from raycap.pipelines.offline.ledger import Ledger
from raycap.pipelines.offline.parts import Parts

log = logging.getLogger(__name__)

# Where a cell begins, for a spreadsheet that splits at semicolons or tabs too.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_COCO_NAME = re.compile(r"(?:COCO_\w+_)?(\d{12})\.jpg")


def as_json(value: object) -> str:
    """A kept column may hold times, decimals or bytes, which come as text."""
    return json.dumps(value, default=str)


def _json_lines(parts: Parts, file: IO[str]) -> None:
    file.writelines(f"{as_json(row)}\n" for row in parts.rows())


def _csv(parts: Parts, file: IO[str]) -> None:
    writer = csv.writer(file)
    for number, row in enumerate(parts.rows()):
        if not number:
            writer.writerow(map(csv_cell, row))
        writer.writerow(map(csv_cell, row.values()))


def csv_cell(value: object) -> object:
    """An apostrophe goes before whatever a spreadsheet would take for a formula."""
    if value is None or isinstance(value, int | float):
        return value
    text = as_json(value) if isinstance(value, list | dict) else str(value)
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)


def _coco_results(parts: Parts, file: IO[str]) -> None:
    """An image goes by its kept `image_id` or `id`, its COCO number, or else its name."""
    ends = [e.as_py() for t in parts.read(["image"]) for e in pc.min_max(t["image"]).values()]
    folder = posixpath.commonprefix(ends).rpartition("/")[0] + "/"
    file.write("[")
    for number, row in enumerate(row for row in parts.rows() if row["error"] is None):
        name = row["image"].removeprefix(folder)
        coco = _COCO_NAME.fullmatch(name)
        key = row.get("image_id", row.get("id", int(coco[1]) if coco else name))
        if isinstance(key, str) and re.fullmatch(r"0|[1-9][0-9]{0,17}", key):
            key = int(key)  # as COCO's own are, though a CSV holds only text
        file.write(",\n" * bool(number) + as_json({"image_id": key, "caption": row["caption"]}))
    file.write("]\n")


WRITERS: dict[str, Callable[[Parts, IO[str]], None]] = {
    ".jsonl": _json_lines,
    ".csv": _csv,
    ".json": _coco_results,
}


def is_export(address: str) -> bool:
    suffix = storage.suffix(address)
    if suffix in (".txt", ".tsv", ".xlsx", ".ndjson"):
        raise RaycapError(
            f"Can't write {suffix}. Give --output a folder, or one of {', '.join(WRITERS)}. "
            "--txt puts each caption beside its image."
        )
    return suffix in WRITERS


class Export:
    """It knows its own earlier files by their checksums, so an edited one counts as the user's."""

    def __init__(self, address: str, folder: str, overwrite: bool) -> None:
        self.address, self.overwrite = address, overwrite
        self._ours = storage.join(folder, "_exported.json")
        self._writer = WRITERS.get(storage.suffix(address))
        self._check()  # now, and not after a night's work

    def write(self, parts: Parts) -> None:
        if self._writer is None:
            return
        with storage.writing(self.address) as file:
            text = io.TextIOWrapper(file, "utf-8", newline="")
            self._writer(parts, text)
            text.detach().seek(0)
            storage.write(self._ours, json.dumps([self._check(), _checksum(file)]).encode())

    def _check(self) -> str | None:
        """The checksum of the file that will be replaced, if it is ours."""
        if self._writer is None or self.overwrite or not storage.is_file(self.address):
            return None
        with storage.open_file(self.address) as file:
            found = _checksum(file)
        if not (storage.is_file(self._ours) and found in json.loads(storage.read(self._ours))):
            raise RaycapError(
                f"{self.address} exists, and is not as this job left it. Add --overwrite, or "
                "choose another --output."
            )
        return found


def _checksum(file: Any) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()


def earlier_captions(parts: Parts, ledger: Ledger) -> set[int]:
    """Hashes of the changed images' old rows. A .txt that still says the same is ours."""
    old = (table.filter(gone) for _, table, gone in parts.superseded(ledger))
    return {hash(pair) for table in old for pair in _captions(table)}


def write_beside(parts: Parts, earlier: set[int], overwrite: bool) -> None:
    """`x.txt` for each `x.jpg`."""

    def write(pair: tuple[str, str]) -> str:
        image, caption = pair
        if containers.split(image)[1]:
            return "have no place, as their images are inside other files"
        address = f"{posixpath.splitext(image)[0]}.txt"
        if not overwrite and storage.is_file(address):
            there = storage.read(address).decode(errors="replace").removesuffix("\n")
            if there == caption:
                return "were there already"
            if hash((image, there)) not in earlier:
                return "hold other text and were left alone, for want of --overwrite"
        storage.write(address, f"{caption}\n".encode())
        return "were written"

    outcomes: Counter[str] = Counter()
    with ThreadPoolExecutor(16) as threads:
        for table in parts.read(["image", "caption"]):
            for batch in table.to_batches(1024):
                outcomes.update(threads.map(write, _captions(batch)))
    for outcome, count in outcomes.items():
        log.info(f"{count:,} .txt files {outcome}.")


def _captions(rows: pa.Table | pa.RecordBatch) -> Iterator[tuple[str, str]]:
    pairs = zip(rows["image"].to_pylist(), rows["caption"].to_pylist(), strict=True)
    return (pair for pair in pairs if pair[1] is not None)
