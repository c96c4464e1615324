"""The arguments that commands share."""

from typing import Annotated

from typer import Argument, Option

PORT = 8000
RECIPE = "A recipe's name, or a .toml file."
MODEL = "models:/NAME@ALIAS, models:/NAME/VERSION, a bundle's folder, or starter."

Data = Annotated[
    list[str],
    Argument(
        metavar="DATA...", help="Folders, annotation files, s3:// addresses, flickr8k or coco."
    ),
]
ImageColumn = Annotated[str | None, Option(metavar="NAME", help="A table's column of images.")]
CaptionColumn = Annotated[str | None, Option(metavar="NAME", help="A table's column of captions.")]
SplitColumn = Annotated[str | None, Option(metavar="NAME", help="A table's column of splits.")]
ImageFolder = Annotated[
    str | None, Option(metavar="FOLDER", help="Where the images are, if not near their captions.")
]
Model = Annotated[
    str | None,
    Option("--model", metavar="MODEL", help=f"{MODEL} Default: the champion, or else starter."),
]
ModelName = Annotated[str, Option(help="The registered name, which keeps separate jobs apart.")]
IndexName = Annotated[
    str | None,
    Option("--index", help="An index's name, folder or s3:// address. Default: --model-name."),
]
Parent = Annotated[str | None, Option("--from", metavar="MODEL", help="A model to continue.")]
Epochs = Annotated[int | None, Option(help="The most epochs to train for.")]
Workers = Annotated[
    int | None, Option(help="Workers for each recipe. Default: a share of the GPUs or cores.")
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a recipe's setting.")
]
Beam = Annotated[int | None, Option(help="The beam width, 1 to 32. Default: the model's own.")]
Groups = Annotated[int | None, Option(help="Disjoint groups for mean and deviation. Default: 8.")]
Port = Annotated[int, Option(min=1, max=65535, help="The port to serve on.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Verbose = Annotated[bool, Option("--verbose", help="Show Ray's and MLflow's own messages.")]


def hinted(
    data: list[str],
    image_column: str | None,
    caption_column: str | None,
    split_column: str | None = None,
    images: str | None = None,
) -> list[str]:
    from raycap.pipelines.data.annotations import DataSet, Hints

    hints = Hints(image_column, caption_column, split_column, images)
    return [DataSet.at(address, hints) for address in data]
