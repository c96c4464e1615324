"""What raycap can do, and how fast."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from raycap.jobs import terminal
from raycap.jobs.commands.options import Json
from raycap.models.errors import RaycapError


def demo() -> None:
    """Run the whole pipeline on drawn scenes."""
    from raycap.jobs.demo import demo

    for line in demo():
        terminal.show(line)


def bench(
    what: Annotated[
        Literal["caption", "listing", "features", "prepare", "search", "serve"],
        Argument(help="What to time."),
    ],
    source: Annotated[
        str | None, Argument(help="A folder of photos, or for search an index.")
    ] = None,
    encoder: Annotated[str, Option(help="For features.")] = "clip-resnet50",
    count: Annotated[int | None, Option(min=64, help="How many images or vectors.")] = None,
    as_json: Json = False,
) -> None:
    """Time a part of raycap on this machine."""
    if source is None and what not in ("listing", "prepare"):
        raise RaycapError(f"Name the {'index' if what == 'search' else 'folder of photos'} to use.")
    result = _bench(what, source or "", encoder, count)
    if as_json:
        terminal.show_json(result)
    else:
        cells = ((k, f"{v:,.2f}" if isinstance(v, float) else v) for k, v in result.items())
        terminal.show_table(["", ""], cells)


def _bench(what: str, source: str, encoder: str, count: int | None) -> Mapping[str, object]:
    match what:
        case "caption":
            from raycap.jobs.bench_offline import bench_caption

            return bench_caption(Path(source), count or 5000)
        case "listing":
            from raycap.jobs.bench_offline import bench_listing

            return bench_listing(count or 10**6)
        case "features":
            from raycap.jobs.bench import bench_features

            return bench_features(Path(source), encoder, count or 4096)
        case "prepare":
            from raycap.jobs.bench_prepare import bench_prepare

            return bench_prepare(count or 123_000)
        case "serve":
            from raycap.jobs.bench_serve import bench_serve

            return bench_serve(Path(source))
        case _:
            from raycap.jobs.bench_search import bench_search
            from raycap.pipelines.index.store import Index

            return bench_search(Index.named(source), count or 10**6)
