"""From data to a registered model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Option

from raycap.jobs import terminal
from raycap.jobs.commands import options, serving
from raycap.jobs.commands.options import (
    CaptionColumn,
    Data,
    Epochs,
    ImageColumn,
    ImageFolder,
    Json,
    ModelName,
    Parent,
    Port,
    Settings,
    SplitColumn,
    Workers,
    hinted,
)
from raycap.pipelines.settings import MODEL_NAME

if TYPE_CHECKING:
    from raycap.pipelines.catalogue import Model
    from raycap.pipelines.recipes import Recipe


def _choose(
    names: Sequence[str | None], settings: list[str] | None, epochs: int | None, parent: str | None
) -> tuple[list[Recipe], Model | None]:
    from raycap.pipelines.catalogue import load_model
    from raycap.pipelines.recipes import PAPERS, load_recipe

    model = load_model(parent) if parent else None
    inherited = model.bundle.recipe if model else None
    assignments = [*(settings or ()), *([] if epochs is None else [f"epochs={epochs}"])]
    each = (one for name in names for one in (PAPERS if name == "papers" else [name]))
    return [load_recipe(name, assignments, inherited) for name in dict.fromkeys(each)], model


def run(
    data: Data,
    recipe: Annotated[
        list[str] | None, Option(help=f"{options.RECIPE} Repeatable. `papers` is all of theirs.")
    ] = None,
    epochs: Epochs = None,
    settings: Settings = None,
    parent: Parent = None,
    workers: Workers = None,
    model_name: ModelName = MODEL_NAME,
    serve: Annotated[bool, Option("--serve", help="Then serve the champion.")] = False,
    port: Port = options.PORT,
    image_column: ImageColumn = None,
    caption_column: CaptionColumn = None,
    split_column: SplitColumn = None,
    images: ImageFolder = None,
    as_json: Json = False,
) -> None:
    """Prepare, extract features, train, register, evaluate and index."""
    from raycap.pipelines.run import run

    recipes, model = _choose(recipe or [None], settings, epochs, parent)
    if serve:
        from raycap.serve.deployment import check_port

        check_port(port)  # now, not after training
    data = hinted(data, image_column, caption_column, split_column, images)
    result = run(data, recipes, model_name, workers, model)
    if as_json:
        terminal.show_json(result)
    else:
        scores = result["scores"]
        header = ["recipe", "model", *scores[recipes[0].name]]
        terminal.show_table(header, ([r, result["models"][r], *scores[r].values()] for r in scores))
        terminal.show(f"Scores are on the {result['split']} split. Report: {result['report']}")
        terminal.show(f"Champion: {result['champion']}")
    if serve:
        serving.serve(port=port, model_name=model_name)


def prepare(
    data: Data,
    image_column: ImageColumn = None,
    caption_column: CaptionColumn = None,
    split_column: SplitColumn = None,
    images: ImageFolder = None,
    as_json: Json = False,
) -> None:
    """Read and check a data set."""
    from raycap.pipelines.data.description import describe
    from raycap.pipelines.data.prepare import prepare

    data = hinted(data, image_column, caption_column, split_column, images)
    manifest = prepare(*data)
    if as_json:
        terminal.show_json(manifest.summary())
    else:
        terminal.show_table(["split", "images", "captions"], manifest.counts())
        for line in describe(manifest):
            terminal.show(line)


def features(
    data: Data,
    encoder: Annotated[str | None, Option(help="vgg16, resnet50 or clip-resnet50.")] = None,
    image_column: ImageColumn = None,
    caption_column: CaptionColumn = None,
    split_column: SplitColumn = None,
    images: ImageFolder = None,
    as_json: Json = False,
) -> None:
    """Extract the features that are not stored yet."""
    from raycap.pipelines.data.prepare import prepare
    from raycap.pipelines.features import extract_features
    from raycap.pipelines.recipes import load_recipe

    data = hinted(data, image_column, caption_column, split_column, images)
    manifest = prepare(*data)
    found = extract_features(manifest, encoder or load_recipe().encoder)
    total, usable = len(manifest.examples), len(found.usable(manifest.examples))
    if as_json:
        counts = {"images": total, "extracted": found.extracted, "failed": total - usable}
        terminal.show_json(counts | {"folder": found.store.folder})
    else:
        terminal.show(f"Extracted {found.extracted:,} of {total:,} images: {found.store.folder}")


def train(
    data: Data,
    recipe: Annotated[str | None, Option(help=options.RECIPE)] = None,
    epochs: Epochs = None,
    settings: Settings = None,
    parent: Parent = None,
    workers: Workers = None,
    model_name: ModelName = MODEL_NAME,
    image_column: ImageColumn = None,
    caption_column: CaptionColumn = None,
    split_column: SplitColumn = None,
    images: ImageFolder = None,
    as_json: Json = False,
) -> None:
    """Train and register a model, running earlier stages if needed."""
    from raycap.models.errors import RaycapError
    from raycap.pipelines.data.prepare import prepare
    from raycap.pipelines.registry import champion
    from raycap.pipelines.training.train import train

    (chosen, *others), model = _choose([recipe], settings, epochs, parent)
    if others:
        raise RaycapError(f"{recipe} is several recipes. `raycap run` trains several.")
    data = hinted(data, image_column, caption_column, split_column, images)
    (version,) = train(prepare(*data), [chosen], model_name, workers, model)
    if as_json:
        terminal.show_json({"model": str(version), "champion": str(champion(model_name))})
    else:
        terminal.show(str(version))
