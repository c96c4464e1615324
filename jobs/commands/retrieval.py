"""The search index."""

from typing import Annotated, Literal

from typer import Argument, Option

from raycap.jobs import terminal
from raycap.jobs.commands import options
from raycap.jobs.commands.options import IndexName, Json, ModelName
from raycap.pipelines.settings import MODEL_NAME


def index(
    inputs: Annotated[list[str], Argument(help="Data sets, or whatever `caption` takes.")],
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="MODEL",
            help=f"{options.MODEL} Default: the index's own, or the champion, or starter.",
        ),
    ] = None,
    index: IndexName = None,
    image_column: options.ImageColumn = None,
    prune: Annotated[
        bool, Option("--prune", help="Drop images deleted from these folders.")
    ] = False,
    rebuild: Annotated[bool, Option("--rebuild", help="Replace the index with a new one.")] = False,
    model_name: ModelName = MODEL_NAME,
    as_json: Json = False,
) -> None:
    """Add new and changed images to a search index."""
    from raycap.pipelines.catalogue import load_model
    from raycap.pipelines.index.store import Index
    from raycap.pipelines.index.update import index_images

    chosen = load_model(model) if model else None
    target = Index.named(index or model_name)
    summary = index_images(target, inputs, chosen, model_name, prune, rebuild, image_column)
    if as_json:
        terminal.show_json(summary)


def search(
    text: Annotated[str | None, Argument(help="What to look for.")] = None,
    image: Annotated[str | None, Option(metavar="FILE", help="Search by an image.")] = None,
    find: Annotated[Literal["images", "sentences"], Option(help="What to find.")] = "images",
    top: Annotated[int, Option(help="How many, up to 1,000.")] = 10,
    rerank: Annotated[bool, Option("--rerank", help="Reorder the best by likelihood.")] = False,
    index: IndexName = None,
    model_name: ModelName = MODEL_NAME,
    as_json: Json = False,
) -> None:
    """Search an index, by text or by image."""
    from raycap.models.errors import QueryError
    from raycap.pipelines.entries import load_image
    from raycap.pipelines.index.search import Options, Searcher
    from raycap.pipelines.index.store import Index

    searcher, wanted = Searcher(Index.named(index or model_name)), Options(find, top, rerank)
    if text is not None and image is None:
        answer = searcher.by_text(text, wanted)
    elif image is not None and text is None:
        answer = searcher.by_image(load_image(image), wanted)
    else:
        raise QueryError("Give either a text or --image FILE.")
    if answer.truncated:
        terminal.tell("The text is over 77 tokens, so its end went unread.", "yellow")
    for hit in answer.hits:
        if as_json:
            terminal.show_json(hit)
        else:
            terminal.show(f"{hit['score']:6.3f}  {hit['image']}: {hit['caption']}")
