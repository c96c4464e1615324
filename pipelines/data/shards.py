"""WebDataset shards: tar files in which `x.txt` or `x.json` holds the captions of `x.jpg`."""

import io
import json
import tarfile
from collections.abc import Iterator
from itertools import islice

from raycap.models.errors import RaycapError
from raycap.pipelines import containers, storage
from raycap.pipelines.data.annotations import Annotation, Source
from raycap.pipelines.data.paths import is_image, stem
from raycap.pipelines.data.sidecars import caption_lines
from raycap.pipelines.data.tables import NoHeaderError
from raycap.pipelines.data.tabular import CAPTION, captions_in
from raycap.pipelines.storage import File

_FIRST = 64  # members, which tell a shard from any other archive


def check(file: File) -> None:
    with io.BufferedReader(storage.open_file(file.address)) as stream:
        try:
            with tarfile.open(fileobj=stream, mode="r:") as tar:
                names = {member.name for member in islice(tar, _FIRST)}
        except tarfile.TarError as error:
            raise NoHeaderError(f"{file.address} is not a whole, plain tar: {error}.") from None
    stems = map(stem, filter(is_image, names))
    if not any({f"{key}.txt", f"{key}.json"} & names for key in stems):
        raise NoHeaderError(f"{file.address} does not start with x.jpg and x.txt, as a shard does.")


def read(source: Source) -> Iterator[Annotation]:
    shard = containers.read_shard(source.file)
    if shard.damage:
        raise RaycapError(f"{source.file.address}: {shard.damage}. Copy it again, or remove it.")
    for member, (_, size), sidecars in shard.samples:
        address = f"{source.file.address}{containers.INSIDE}{member}"
        image = File(address, size, source.file.modified)
        for caption in _captions(sidecars, source, member):
            yield Annotation(member, caption, source, member, source.split, file=image)


def _captions(sidecars: dict[str, str], source: Source, member: str) -> list[str]:
    if "json" not in sidecars or ("txt" in sidecars and not source.hints.caption_column):
        return [line for _, line in caption_lines(sidecars.get("txt", ""))]
    try:
        record = dict(json.loads(sidecars["json"]))
    except TypeError, ValueError:
        raise RaycapError(f"{source.label}, {member}: its .json is not a JSON object.") from None
    keys = CAPTION.named(source.hints.caption_column).candidates(list(record))
    if len(keys) > 1:
        raise RaycapError(
            f"{source.label}, {member}: both {keys[0]!r} and {keys[1]!r} could be the caption. "
            "Name one with --caption-column."
        )
    return [text for key in keys for text in captions_in(record[key], source, member)] or [""]
