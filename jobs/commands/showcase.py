"""What raycap can do, and how fast."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from raycap.jobs import terminal
from raycap.jobs.commands.options import Json


def demo() -> None:
    """Run the whole pipeline on drawn scenes."""
    from raycap.jobs.demo import demo

    for line in demo():
        terminal.show(line)


def bench(
    source: Annotated[str, Argument(help="A folder of photos, or with --search an index.")],
    search: Annotated[bool, Option("--search", help="Time text queries instead.")] = False,
    encoder: Annotated[str, Option(help="vgg16, resnet50 or clip-resnet50.")] = "clip-resnet50",
    count: Annotated[
        int | None, Option(min=64, help="Default: 4,096 photos, or a million vectors.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Time feature extraction beside plain PyTorch, or search."""
    from raycap.jobs.bench import bench_features
    from raycap.jobs.bench_search import bench_search
    from raycap.pipelines.index.store import Index

    if search:
        result = bench_search(Index.named(source), count or 10**6)
    else:
        result = bench_features(Path(source), encoder, count or 4096)
    if as_json:
        terminal.show_json(result)
    else:
        terminal.show_table(["", ""], result.items())
