"""Captions in a table: a user's own, Kaggle's copies of the Flickr sets, and `metadata.jsonl`."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress

from raycap.models.errors import RaycapError
from raycap.pipelines.data import embedded, flickr
from raycap.pipelines.data.annotations import Annotation, Hints, Source
from raycap.pipelines.data.splits import parse_split
from raycap.pipelines.data.tables import IMAGE, Column, Table, open_table
from raycap.pipelines.storage import File

CAPTION = Column(
    "caption",
    (
        "captions",
        "caption_0",
        "caption_1",
        "text txt sentence sentences comment raw description alt alt_text",
        "title",  # as in OpenCLIP's files
    ),
)
SPLIT = Column("split", ("data_split dataset_split subset partition set",), optional=True)
_OTHERS = (
    Column("comment_number", ("caption_number",), optional=True),
    Column("image_id", optional=True),
    Column("group", optional=True),
)
_NUMBER_AND_CAPTION = re.compile(r"(\d+)\s+(.+)")


def open_captions(file: File, hints: Hints) -> Table:
    image = IMAGE.named(embedded.bytes_column(file, hints.image_column) or hints.image_column)
    caption, split = CAPTION.named(hints.caption_column), SPLIT.named(hints.split_column)
    return open_table(file.address, [image, caption, split, *_OTHERS])


def read(source: Source) -> Iterator[Annotation]:
    table = open_captions(source.file, source.hints)
    columns = {role: name for role, name in table.found.items() if role != "caption"}
    inside = None
    if embedded.bytes_column(source.file, source.hints.image_column):
        inside = embedded.row_files(source.file, columns.pop("image"))
    for line, values in table.rows([*columns.values(), *_caption_columns(table, source.hints)]):
        row, place = dict(zip(columns, values, strict=False)), f"{table.unit} {line}"
        file = inside(line - 1) if inside else None
        image, number = file.name if file else _name(row["image"]), _text(row.get("comment_number"))
        captions = [t for cell in values[len(columns) :] for t in captions_in(cell, source, place)]
        if not captions and (joined := _NUMBER_AND_CAPTION.fullmatch(number)):
            number, *captions = joined.groups()  # one row of Kaggle's Flickr30k lacks a separator
        if "#" in image and (key := flickr.KEY.fullmatch(image)):
            image, number = key.groups()
        if not image and not captions:
            continue
        split = parse_split(row.get("split"), source.label, place) or source.split
        id, group = _text(row.get("image_id")) or None, _text(row.get("group")) or None
        for text in captions or [""]:
            yield Annotation(
                image, text, source, place, split, number or None, id, group, file=file
            )


def _caption_columns(table: Table, hints: Hints) -> list[str]:
    """With `caption_1` come `caption_2` and so on."""
    found = table.found["caption"]
    if hints.caption_column:
        return [found]
    family = re.escape(found.rstrip("0123456789").rstrip("_- "))
    return [name for name in table.names if re.fullmatch(rf"(?i){family}[-_ ]?\d*", name)]


def captions_in(cell: object, source: Source, place: str) -> list[str]:
    if isinstance(cell, str) and cell.startswith(("['", '["')):
        with suppress(SyntaxError, ValueError):  # a list, as pandas writes one into a CSV
            cell = ast.literal_eval(cell)
    texts = cell if isinstance(cell, list) else [cell]
    if any(isinstance(text, dict | list | bytes) for text in texts):
        raise RaycapError(
            f"{source.label}, {place}: the caption is {cell!r:.60}, and must be text or a list of "
            "texts. Name another column with --caption-column."
        )
    return list(filter(None, map(_text, texts)))


def _name(cell: object) -> str:
    return _text(cell.get("path") if isinstance(cell, dict) else cell)  # as in Hugging Face's


def _text(value: object) -> str:
    missing = value is None or value != value  # pandas leaves NaN
    return "" if missing else str(value).strip()
