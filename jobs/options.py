"""The arguments that commands share."""

from typing import Annotated

from typer import Argument, Option

Data = Annotated[
    str, Argument(metavar="DATA", help="A folder, an annotation file or an s3:// address.")
]
_MODEL = "models:/NAME@ALIAS, models:/NAME/VERSION or a bundle's folder. Default: the champion."
Model = Annotated[str | None, Option("--model", metavar="MODEL", help=_MODEL)]
ModelName = Annotated[str, Option(help="The registered name, which keeps separate jobs apart.")]
RECIPE = "A recipe's name, or a .toml file."
Epochs = Annotated[int | None, Option(help="The most epochs to train for.")]
Workers = Annotated[int | None, Option(help="Training workers. Default: one per GPU, or one.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a recipe's setting.")
]
Beam = Annotated[int | None, Option(help="The beam width, 1 to 32. Default: the model's own.")]
Port = Annotated[int, Option(min=1, max=65535, help="The port to serve on, on loopback.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Verbose = Annotated[bool, Option("--verbose", help="Show Ray's and MLflow's own messages.")]
