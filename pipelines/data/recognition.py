"""Recognises an annotation file's format from its contents."""

from collections.abc import Callable, Iterator

from raycap.pipelines import storage
from raycap.pipelines.data import coco, flickr, karpathy, shards, tables, tabular
from raycap.pipelines.data.annotations import Annotation, Hints, Source
from raycap.pipelines.data.text import read_start
from raycap.pipelines.storage import File, suffix

Reader = Callable[[Source], Iterator[Annotation]]

SUFFIXES = (".json", ".txt", ".token", ".tar", *tables.SUFFIXES)
_END = 2**16  # bytes


def reader_for(file: File, hints: Hints, named: bool) -> Reader | None:
    """`named` by the user, not met in a folder. An error says why a file is of no use."""
    kind = suffix(file.name)
    # Flickr8k also ships its captions lemmatised: "a dog run".
    if flickr.split_of_list(file) or (".lemma." in file.name and not named):
        return None
    if kind == ".json":
        return _json_reader(file) or (coco.read if named else None)  # which says what is wrong
    if kind == ".tar":
        shards.check(file)
        return shards.read
    try:
        tabular.open_captions(file, hints)
    except tables.NoHeaderError:
        if kind not in (".jsonl", ".ndjson", ".parquet") and flickr.find_delimiter(file.address):
            return flickr.read
        raise
    return tabular.read


def _json_reader(file: File) -> Reader | None:
    """By both ends of the file, because COCO's captions come after its long list of images."""
    start = read_start(file.address)
    with storage.open_file(file.address) as stream:
        stream.seek(max(0, file.size - _END))
        sample = start.encode() + stream.read()
    if not start.lstrip().startswith("{"):  # such as a results file
        return None
    if b'"sentences"' in sample and b'"filename"' in sample:
        return karpathy.read
    cut_short = "captions" in file.name and b'"file_name"' in sample
    return coco.read if cut_short or (b'"caption"' in sample and b'"image_id"' in sample) else None
