"""The command line. A command parses, calls one function and prints.

Commands import what they use when they run, so that --help needn't wait for torch and Ray.
"""

import signal
import sys
import threading
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from raycap.jobs import options, terminal
from raycap.jobs.options import Beam, Data, Epochs, Json, Model, ModelName, Port, Settings, Workers
from raycap.pipelines.settings import MODEL_NAME

if TYPE_CHECKING:
    from raycap.pipelines.recipes import Recipe

app = typer.Typer(
    help="Train small, fast image captioners, and run them on a laptop or a Ray cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_PORT = 8000


def command(function: Callable[..., None]) -> None:
    """Register a command, and give it --verbose."""

    @wraps(function)
    def run(verbose: bool, **arguments: Any) -> None:
        with terminal.reporting_failures():
            terminal.take_over(verbose)
            function(**arguments)

    own = signature(function)
    verbose = Parameter(
        "verbose", Parameter.KEYWORD_ONLY, default=False, annotation=options.Verbose
    )
    run.__signature__ = own.replace(parameters=[*own.parameters.values(), verbose])  # type: ignore[attr-defined]
    run.__annotations__ = function.__annotations__ | {"verbose": options.Verbose}
    app.command()(run)


def _recipe(name: str | None, settings: list[str] | None, epochs: int | None) -> "Recipe":
    from raycap.pipelines.recipes import DEFAULT_RECIPE, load_recipe

    last = [] if epochs is None else [f"epochs={epochs}"]
    return load_recipe(name or DEFAULT_RECIPE, [*(settings or ()), *last])


@command
def demo() -> None:
    """Run the whole pipeline on drawn scenes."""
    from raycap.jobs.demo import demo

    for line in demo():
        terminal.show(line)


@command
def run(
    data: Data,
    recipe: Annotated[list[str] | None, Option(help=f"{options.RECIPE} Repeatable.")] = None,
    epochs: Epochs = None,
    settings: Settings = None,
    workers: Workers = None,
    model_name: ModelName = MODEL_NAME,
    serve: Annotated[bool, Option("--serve", help="Then serve the champion.")] = False,
    port: Port = _PORT,
    as_json: Json = False,
) -> None:
    """Prepare, extract features, train, evaluate and register."""
    from raycap.pipelines.run import run

    recipes = [_recipe(name, settings, epochs) for name in recipe or [""]]
    if serve:
        from raycap.serve.deployment import check_port

        check_port(port)  # now, not after training
    result = run(data, recipes, model_name, workers)
    if as_json:
        terminal.show_json(result)
    else:
        scores = result["scores"]
        header = ["recipe", "model", *scores[recipes[0].name]]
        terminal.show_table(header, ([r, result["models"][r], *scores[r].values()] for r in scores))
        terminal.show(f"Scores are on the {result['split']} split. Champion: {result['champion']}")
    if serve:
        _serve(None, model_name, None, port)


@command
def prepare(data: Data, as_json: Json = False) -> None:
    """Read and check a data set."""
    from raycap.pipelines.data.prepare import prepare

    manifest = prepare(data)
    if as_json:
        terminal.show_json(manifest.summary())


@command
def features(
    data: Data,
    encoder: Annotated[str | None, Option(help="vgg16, resnet50 or clip-resnet50.")] = None,
    as_json: Json = False,
) -> None:
    """Extract the features that are not stored yet."""
    from raycap.pipelines.data.prepare import prepare
    from raycap.pipelines.features import extract_features

    manifest = prepare(data)
    found = extract_features(manifest, encoder or _recipe(None, None, None).encoder)
    images, usable = len(manifest.examples), len(found.usable(manifest.examples))
    if as_json:
        counts = {"images": images, "extracted": found.extracted, "failed": images - usable}
        terminal.show_json(counts | {"folder": found.store.folder})
    else:
        terminal.show(f"Extracted {found.extracted:,} of {images:,} images: {found.store.folder}")


@command
def train(
    data: Data,
    recipe: Annotated[str | None, Option(help=options.RECIPE)] = None,
    epochs: Epochs = None,
    settings: Settings = None,
    workers: Workers = None,
    model_name: ModelName = MODEL_NAME,
    as_json: Json = False,
) -> None:
    """Train and register a model, running earlier stages if needed."""
    from raycap.pipelines.champion import champion
    from raycap.pipelines.data.prepare import prepare
    from raycap.pipelines.training.train import train

    chosen = _recipe(recipe, settings, epochs)
    version = train(prepare(data), chosen, model_name, workers)
    if as_json:
        terminal.show_json({"model": str(version), "champion": str(champion(model_name))})
    else:
        terminal.show(str(version))


@command
def evaluate(
    data: Data,
    model: Model = None,
    split: Annotated[str | None, Option(help="Default: test, or val if there is none.")] = None,
    beam: Beam = None,
    model_name: ModelName = MODEL_NAME,
    as_json: Json = False,
) -> None:
    """Score a model's captions."""
    from raycap.pipelines.catalogue import load_model
    from raycap.pipelines.data.prepare import prepare
    from raycap.pipelines.evaluation import evaluate

    scores = evaluate(load_model(model, model_name, beam).bundle, prepare(data), split)
    if as_json:
        terminal.show_json(scores)
    else:
        terminal.show_table(list(scores), [scores.values()])


@command
def models(
    model_name: Annotated[str | None, Option(help="List only this registered name.")] = None,
    as_json: Json = False,
) -> None:
    """List the registered models."""
    from raycap.pipelines.registry import overview
    from raycap.pipelines.tracking import tracking_uri

    rows = overview(model_name)
    if as_json:
        terminal.show_json(rows)
    elif rows:
        terminal.show_table(list(rows[0]), (row.values() for row in rows))
    else:
        terminal.tell("There are no models yet. `raycap run DATA` trains one.")
    terminal.tell(f"MLflow's tracking URI is {tracking_uri()}")


@command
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


@command
def rollback(model_name: ModelName = MODEL_NAME, as_json: Json = False) -> None:
    """Give the title back to the previous champion."""
    from raycap.pipelines.champion import rollback

    version = rollback(model_name)
    if as_json:
        terminal.show_json({"champion": str(version)})


@command
def export(
    folder: Annotated[Path, Argument(help="A new or empty folder.")],
    model: Model = None,
    model_name: ModelName = MODEL_NAME,
    as_json: Json = False,
) -> None:
    """Write a bundle with everything inside, the encoder's weights too."""
    from raycap.pipelines.catalogue import export, load_model

    name, bundle = load_model(model, model_name)
    export(bundle, folder)
    terminal.tell(f"Wrote {folder}.")
    if as_json:
        terminal.show_json({"model": name, "bundle": str(folder)})


@command
def caption(
    inputs: Annotated[list[str], Argument(help="Files, folders or s3:// addresses.")],
    model: Model = None,
    beam: Beam = None,
    model_name: ModelName = MODEL_NAME,
    as_json: Json = False,
) -> None:
    """Caption images."""
    from raycap.models.captioner import Captioner
    from raycap.pipelines.captioning import caption_files, find_images
    from raycap.pipelines.catalogue import load_model

    files, failed = find_images(inputs), 0
    for row in caption_files(Captioner.load(load_model(model, model_name, beam).bundle), files):
        failed += row["error"] is not None
        if as_json:
            terminal.show_json(row)
        else:
            terminal.show(f"{row['image']}: {row['caption'] or 'error: ' + row['error']}")
    if failed:
        terminal.tell(f"{failed:,} of {len(files):,} images failed.", "yellow")
    if failed == len(files):
        sys.exit(1)


@command
def serve(
    model: Model = None, beam: Beam = None, port: Port = _PORT, model_name: ModelName = MODEL_NAME
) -> None:
    """Serve a model over HTTP until interrupted."""
    _serve(model, model_name, beam, port)


def _serve(model: str | None, model_name: str, beam: int | None, port: int) -> None:
    from raycap.pipelines.catalogue import load_model
    from raycap.serve.deployment import serving

    chosen = load_model(model, model_name, beam)
    with serving(chosen, port) as url:
        terminal.tell(f"Serving {chosen.name} at {url} until Ctrl-C. Try:")
        terminal.tell(f"  curl --data-binary @photo.jpg {url}/v1/caption")
        threading.Event().wait()


@command
def bench(
    images: Annotated[Path, Argument(help="A folder of photos.")],
    encoder: Annotated[str, Option(help="vgg16, resnet50 or clip-resnet50.")] = "resnet50",
    count: Annotated[int, Option(min=64, help="Photos to time, repeating them if need be.")] = 1024,
    as_json: Json = False,
) -> None:
    """Time feature extraction beside plain PyTorch."""
    from raycap.jobs.bench import bench_features

    result = bench_features(images, encoder, count)
    if as_json:
        terminal.show_json(result)
    else:
        terminal.show_table(["", ""], result.items())


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    app()
