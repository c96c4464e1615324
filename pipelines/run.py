"""The whole pipeline: prepare, features, train, register, evaluate, index."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raycap.models.errors import RaycapError
from raycap.pipelines import cluster, registry, settings
from raycap.pipelines.catalogue import Model, load_model
from raycap.pipelines.data.prepare import prepare
from raycap.pipelines.evaluation.evaluate import Entry, evaluate
from raycap.pipelines.evaluation.metrics import METRICS
from raycap.pipelines.evaluation.report import publish
from raycap.pipelines.index.store import Index
from raycap.pipelines.index.update import index_data_set
from raycap.pipelines.recipes import Recipe
from raycap.pipelines.training.train import train


def run(
    data: Sequence[str | Path],
    recipes: Sequence[Recipe],
    model_name: str = settings.MODEL_NAME,
    workers: int | None = None,
    parent: Model | None = None,
) -> dict[str, Any]:
    """Gives the champion, each recipe's model, and their scores, which decide nothing."""
    registry.check_name(model_name)
    if len({recipe.name for recipe in recipes}) < len(recipes):
        raise RaycapError("Two recipes have one name. Leave one out, or rename its file.")
    manifest = prepare(*data)
    with cluster.connect():
        trained = train(manifest, recipes, model_name, workers, parent)
        versions = {recipe.name: version for recipe, version in zip(recipes, trained, strict=True)}
        evaluation = evaluate([Model(str(v), v.bundle()) for v in versions.values()], manifest)
        champion = registry.champion(model_name)
        best = load_model(str(champion or trained[0]))
        index = index_data_set(Index.named(model_name), manifest.examples, best)
    entries = dict(zip(versions, evaluation.entries, strict=True))
    for name, entry in entries.items():
        scores = {key: entry.summary[key] for key in METRICS if entry.summary[key] is not None}
        versions[name].run.log_metrics({f"{evaluation.split}_{k}": v for k, v in scores.items()})
    return {
        "champion": champion and str(champion),
        "models": {name: str(version) for name, version in versions.items()},
        "split": evaluation.split,
        "scores": {name: _row(entry) for name, entry in entries.items()},
        "index": index["index"],
        "report": str(publish(evaluation)),
    }


def _row(entry: Entry) -> dict[str, Any]:
    bundle = entry.model.bundle
    minutes = sum(epoch["epoch_seconds"] for epoch in bundle.curves) / 60
    scores = {key: entry.summary[key] for key in METRICS}
    return scores | {"parameters": bundle.parameters, "minutes": minutes}
