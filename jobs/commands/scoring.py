"""Scores, of our models and of anyone's captions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from raycap.jobs import terminal
from raycap.jobs.commands.options import (
    Beam,
    CaptionColumn,
    Data,
    Groups,
    ImageColumn,
    ImageFolder,
    Json,
    Model,
    ModelName,
    SplitColumn,
    hinted,
)
from raycap.pipelines.settings import MODEL_NAME


def evaluate(
    data: Data,
    model: Model = None,
    against: Annotated[
        str | None, Option(metavar="MODEL", help="A second model, to tell whether the two differ.")
    ] = None,
    split: Annotated[str | None, Option(help="Default: test, or val if there is none.")] = None,
    beam: Beam = None,
    groups: Groups = None,
    retrieval: Annotated[bool, Option("--retrieval", help="Also score search.")] = False,
    method: Annotated[
        Literal["embedding", "rerank", "likelihood"] | None,
        Option(help="How --retrieval ranks. Default: embedding."),
    ] = None,
    report: Annotated[Path | None, Option(dir_okay=False, help="Where the HTML goes.")] = None,
    model_name: ModelName = MODEL_NAME,
    image_column: ImageColumn = None,
    caption_column: CaptionColumn = None,
    split_column: SplitColumn = None,
    images: ImageFolder = None,
    as_json: Json = False,
) -> None:
    """Score a model's captions, and write a report."""
    from raycap.pipelines.catalogue import load_model
    from raycap.pipelines.data.prepare import prepare
    from raycap.pipelines.evaluation.evaluate import evaluate
    from raycap.pipelines.evaluation.report import publish

    names = [against, model] if against else [model]
    models = [load_model(name, model_name, beam=beam) for name in names]
    ranking = method or ("embedding" if retrieval else None)
    data = hinted(data, image_column, caption_column, split_column, images)
    evaluation = evaluate(models, prepare(*data), split, groups, ranking)
    *others, summary = (entry.summary for entry in evaluation.entries)
    summary |= {"against": others[0]} if others else {}
    summary |= {"report": str(publish(evaluation, report))}
    _show(summary, as_json)
    terminal.tell(f"Report: {summary['report']}")


def score(
    results: Annotated[str, Argument(help="A COCO results file, from any system.")],
    references: Annotated[str, Argument(help="The annotation file with the true captions.")],
    groups: Groups = None,
    image_column: ImageColumn = None,
    caption_column: CaptionColumn = None,
    as_json: Json = False,
) -> None:
    """Score a COCO results file."""
    from raycap.pipelines.evaluation.scoring import score_results

    (references,) = hinted([references], image_column, caption_column)
    _show(score_results(results, references, groups), as_json)


def _show(summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        terminal.show_json(summary)
        return
    header = ["", "score", "95% interval", f"over {summary['group_count']} groups"]
    if "against" in summary:
        header += [summary["against"]["model"], "lead over it"]
    terminal.show_table(header, (_row(summary, metric) for metric in summary["intervals"]))
    terminal.show(", ".join(f"{key} {round(value, 1)}" for key, value in summary["style"].items()))
    if "retrieval_method" in summary:
        _show_retrieval([summary, *([summary["against"]] if "against" in summary else [])])


def _show_retrieval(summaries: list[dict[str, Any]]) -> None:
    ways = {"i2t": "image → sentence", "t2i": "sentence → image"}
    rows = (
        [own["model"], label, *(own[f"{way}_{key}"] for key in ("r1", "r5", "r10", "median_rank"))]
        for own in summaries
        for way, label in ways.items()
    )
    method = summaries[0]["retrieval_method"]
    terminal.show_table(["", f"by {method}", "R@1", "R@5", "R@10", "median rank"], rows)


def _row(summary: dict[str, Any], metric: str) -> Iterator[object]:
    yield from (metric, summary[metric], "{:.1f} to {:.1f}".format(*summary["intervals"][metric]))
    yield "{mean:.1f} ± {std:.1f}".format(**summary["groups"][metric])
    if "against" in summary:
        yield summary["against"][metric]
        yield "{:+.1f} to {:+.1f}".format(*summary["lead"][metric])
