"""Captioning files."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from raycap.jobs import terminal
from raycap.jobs.commands.options import Beam, ImageColumn, Json, Model, ModelName
from raycap.models.errors import RaycapError
from raycap.pipelines.settings import MODEL_NAME


def caption(
    inputs: Annotated[
        list[str], Argument(help="Files, folders, globs, tables or tar shards, here or on S3.")
    ],
    output: Annotated[
        str | None,
        Option(metavar="OUT", help="A Parquet folder, or a .jsonl, .csv or .json file. Resumable."),
    ] = None,
    model: Model = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Carry an input's column. Repeatable.")
    ] = None,
    image_column: ImageColumn = None,
    embedding: Annotated[bool, Option("--embedding", help="Add each image's vector.")] = False,
    txt: Annotated[bool, Option("--txt", help="Also write x.txt beside each x.jpg.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Let exports replace files.")] = False,
    beam: Beam = None,
    top: Annotated[int | None, Option(help="Give up to this many captions, with scores.")] = None,
    min_words: Annotated[int | None, Option(help="The fewest words in a caption.")] = None,
    max_words: Annotated[int | None, Option(help="The most words in a caption.")] = None,
    temperature: Annotated[float | None, Option(help="Above 0, sample. Try 0.7.")] = None,
    seed: Annotated[int | None, Option(min=0, max=2**32, help="Repeat the same samples.")] = None,
    model_name: ModelName = MODEL_NAME,
    as_json: Json = False,
) -> None:
    """Caption images."""
    from raycap.pipelines.offline.captioning import Captioning, Method
    from raycap.pipelines.offline.exports import as_json as json_line
    from raycap.pipelines.offline.inputs import Inputs
    from raycap.pipelines.offline.parts import Parts

    if txt and not output:
        raise RaycapError("--txt needs an --output, which keeps the job's progress.")
    if (keep or embedding) and not (output or as_json):
        raise RaycapError("--keep and --embedding add columns. Add --output or --json to get them.")
    images = Inputs(inputs, image_column, keep or ())

    from raycap.pipelines.catalogue import load_model  # a wrong address needn't wait for torch

    limits = {"min_words": min_words, "max_words": max_words}
    chosen = load_model(model, model_name, beam=beam, top=top, temperature=temperature, **limits)
    captioning = Captioning(images, Method.of(chosen, embedding, seed))
    if output:
        summary = captioning.write(output, txt, overwrite)
        for row in Parts(summary["parquet"]).rows() if as_json else ():
            terminal.show(json_line(row))
    else:
        for row in captioning.rows():
            terminal.show(json_line(row) if as_json else _as_text(row))
        if (summary := captioning.job.summary())["images"] > 1:
            terminal.tell(captioning.job.describe(), "yellow" if summary["failed"] else None)
    if summary["failed"] == summary["images"]:
        sys.exit(1)


def _as_text(row: dict[str, Any]) -> str:
    if row["error"]:
        return f"{row['image']}: error: {row['error']}"
    if "alternatives" not in row:
        return f"{row['image']}: {row['caption']}"
    choices = (f"\n  {c['score']:6.2f}  {c['caption']}" for c in (row, *row["alternatives"]))
    return f"{row['image']}:{''.join(choices)}"
