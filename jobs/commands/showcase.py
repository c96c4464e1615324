"""What raycap can do, and how fast."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from raycap.jobs import terminal
from raycap.jobs.commands.options import RECIPE, Epochs, Json
from raycap.models.errors import RaycapError


def demo() -> None:
    """Run the whole pipeline on drawn scenes."""
    from raycap.jobs.demo import demo

    for line in demo():
        terminal.show(line)


def bench(
    what: Annotated[
        Literal["caption", "train", "features", "serve", "search", "prepare", "listing"],
        Argument(help="What to time."),
    ] = "caption",
    source: Annotated[
        str | None,
        Argument(help="A folder of photos. For train a data set, and for search an index."),
    ] = None,
    count: Annotated[int | None, Option(min=8, help="How many images or vectors.")] = None,
    megapixels: Annotated[
        float | None, Option(min=1, max=100, help="Enlarge the photos to this size.")
    ] = None,
    interface: Annotated[
        list[str] | None,
        Option(help="Only command, job, bare, s3, index, python, pyfunc or http. Repeatable."),
    ] = None,
    bucket: Annotated[
        str | None, Option(metavar="s3://…", help="Also time S3, in a new folder here.")
    ] = None,
    encoder: Annotated[str, Option(help="For features.")] = "clip-resnet50",
    recipe: Annotated[str | None, Option(help=f"For train. {RECIPE}")] = None,
    epochs: Epochs = None,
    as_json: Json = False,
) -> None:
    """Time raycap on this machine, beside plain PyTorch."""
    if source is None and what in ("train", "search"):
        raise RaycapError(f"Name the {'index' if what == 'search' else 'data set'} to use.")
    from raycap.jobs.bench.photos import originals
    from raycap.models.hardware import Hardware
    from raycap.models.timing import describe

    match what:
        case "caption":
            from raycap.jobs.bench.caption import bench_caption

            files = originals(source, megapixels)
            result = bench_caption(files, count or 10_000, interface or (), bucket)
        case "train":
            from raycap.jobs.bench.training import bench_training
            from raycap.pipelines.recipes import load_recipe

            settings = [f"epochs={epochs}"] if epochs else []
            result = bench_training(str(source), load_recipe(recipe, settings))
        case "features":
            from raycap.jobs.bench.features import bench_features

            result = bench_features(originals(source, megapixels), encoder, count or 4096)
        case "serve":
            from raycap.jobs.bench.serve import bench_serve

            result = bench_serve(originals(source, megapixels))
        case "search":
            from raycap.jobs.bench.search import bench_search
            from raycap.pipelines.index.store import Index

            result = bench_search(Index.named(str(source)), count or 10**6)
        case "prepare":
            from raycap.jobs.bench.prepare import COCO_IMAGES, bench_prepare

            result = bench_prepare(count or COCO_IMAGES)
        case "listing":
            from raycap.jobs.bench.listing import bench_listing

            result = bench_listing(count or 10**6)
    result = {"hardware": describe(Hardware.detect())} | result
    if as_json:
        terminal.show_json(result)
    else:
        _show_figures(result)


def _show_figures(result: dict[str, Any]) -> None:
    def cell(value: object) -> object:
        return f"{value:,.{2 if value >= 1 else 3}f}" if isinstance(value, float) else value

    rows = result.pop("rows", None)
    first, *others = ([name, cell(value)] for name, value in result.items())
    terminal.show_table(list(map(str, first)), others)
    if rows:
        terminal.show("")
        terminal.show_table(list(rows[0]), (map(cell, row.values()) for row in rows))
