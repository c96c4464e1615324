"""Captioning files."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from raycap.jobs import terminal
from raycap.jobs.commands.options import Beam, Json, Model, ModelName
from raycap.pipelines.settings import MODEL_NAME


def caption(
    inputs: Annotated[list[str], Argument(help="Files, folders or s3:// addresses.")],
    model: Model = None,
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
    import torch

    from raycap.models.captioner import Captioner
    from raycap.pipelines.captioning import caption_files, find_images
    from raycap.pipelines.catalogue import load_model

    files, failed = find_images(inputs), 0
    limits = {"min_words": min_words, "max_words": max_words}
    chosen = load_model(model, model_name, beam=beam, top=top, temperature=temperature, **limits)
    captioner = Captioner.load(chosen.bundle)
    if seed is not None:
        torch.manual_seed(seed)
    for row in caption_files(captioner, files):
        failed += row["error"] is not None
        (terminal.show_json if as_json else _show)(row)
    if failed:
        terminal.tell(f"{failed:,} of {len(files):,} images failed.", "yellow")
    if failed == len(files):
        sys.exit(1)


def _show(row: dict[str, Any]) -> None:
    if row["error"]:
        terminal.show(f"{row['image']}: error: {row['error']}")
    elif "alternatives" in row:
        terminal.show(f"{row['image']}:")
        for choice in (row, *row["alternatives"]):
            terminal.show(f"  {choice['score']:6.2f}  {choice['caption']}")
    else:
        terminal.show(f"{row['image']}: {row['caption']}")
