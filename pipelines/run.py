"""The whole pipeline: prepare, features, train, evaluate, register."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raycap.pipelines import cluster, registry, settings
from raycap.pipelines.champion import champion
from raycap.pipelines.data.prepare import prepare
from raycap.pipelines.evaluation import evaluate, scoring_split
from raycap.pipelines.recipes import Recipe
from raycap.pipelines.training.train import train


def run(
    data: str | Path,
    recipes: Sequence[Recipe],
    model_name: str = settings.MODEL_NAME,
    workers: int | None = None,
) -> dict[str, Any]:
    """Gives the champion, each recipe's model, and their scores, which decide nothing."""
    registry.check_name(model_name)
    manifest = prepare(data)
    split = scoring_split(manifest)
    models, scores = {}, {}
    with cluster.connect():
        for recipe in recipes:
            version = train(manifest, recipe, model_name, workers)
            own = evaluate(version.bundle(), manifest, split)
            version.run.log_metrics({f"{split}_{k}": v for k, v in own.items() if v is not None})
            models[recipe.name], scores[recipe.name] = str(version), own
    best = champion(model_name)
    return {"champion": best and str(best), "models": models, "split": split, "scores": scores}
