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
    images: Annotated[Path, Argument(help="A folder of photos.")],
    encoder: Annotated[str, Option(help="vgg16, resnet50 or clip-resnet50.")] = "clip-resnet50",
    count: Annotated[int, Option(min=64, help="Photos to time, repeating them if need be.")] = 4096,
    as_json: Json = False,
) -> None:
    """Time feature extraction beside plain PyTorch."""
    from raycap.jobs.bench import bench_features

    result = bench_features(images, encoder, count)
    if as_json:
        terminal.show_json(result)
    else:
        terminal.show_table(["", ""], result.items())
