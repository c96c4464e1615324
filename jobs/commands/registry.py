"""The registry."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from raycap.jobs import terminal
from raycap.jobs.commands.options import Json, Model, ModelName
from raycap.pipelines.settings import MODEL_NAME, tracking_uri


def models(
    model_name: Annotated[str | None, Option(help="List only this registered name.")] = None,
    as_json: Json = False,
) -> None:
    """List the registered models."""
    from raycap.pipelines.registry import overview

    rows = overview(model_name)
    if as_json:
        terminal.show_json(rows)
    elif rows:
        terminal.show_table(list(rows[0]), (row.values() for row in rows))
    else:
        terminal.tell("There are no models yet. `raycap run DATA` trains one.")
    if tracking_uri().startswith("sqlite:"):  # other addresses are the user's, and may hold secrets
        terminal.tell(f"MLflow's tracking URI is {tracking_uri()}")


def promote(
    version: Annotated[str, Argument(help="A version's number, or models:/NAME/VERSION.")],
    model_name: ModelName = MODEL_NAME,
    as_json: Json = False,
) -> None:
    """Make a version the champion."""
    from raycap.pipelines.champion import promote
    from raycap.pipelines.registry import resolve

    chosen = resolve(f"models:/{model_name}/{version}" if version.isdigit() else version)
    promote(chosen)
    if as_json:
        terminal.show_json({"champion": str(chosen)})


def rollback(model_name: ModelName = MODEL_NAME, as_json: Json = False) -> None:
    """Give the title back to the previous champion."""
    from raycap.pipelines.champion import rollback

    version = rollback(model_name)
    if as_json:
        terminal.show_json({"champion": str(version)})


def export(
    folder: Annotated[Path, Argument(help="A new or empty folder.")],
    model: Model = None,
    encoder: Annotated[bool, Option(help="Include weights that the hub also has.")] = True,
    model_name: ModelName = MODEL_NAME,
    as_json: Json = False,
) -> None:
    """Write a bundle with everything inside, the encoder's weights too."""
    from raycap.pipelines.catalogue import export, load_model

    name, bundle = load_model(model, model_name)
    export(bundle, folder, encoder)
    terminal.tell(f"Wrote {folder}.")
    if as_json:
        terminal.show_json({"model": name, "bundle": str(folder)})
