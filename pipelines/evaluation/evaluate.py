"""The fourth stage: scores models on images that none of them trained on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from raycap.models.bundle import Bundle
from raycap.models.captioner import BATCH, FeatureCaptioner
from raycap.models.errors import RaycapError
from raycap.models.hardware import Hardware
from raycap.pipelines.catalogue import Model
from raycap.pipelines.columns import features_of
from raycap.pipelines.data.annotations import SPLITS
from raycap.pipelines.data.manifest import Example, Manifest, sentence_key
from raycap.pipelines.evaluation.metrics import FEWEST_IMAGES, Statistics, cider
from raycap.pipelines.evaluation.retrieval import METHODS, evaluate_retrieval
from raycap.pipelines.evaluation.scoring import summarise
from raycap.pipelines.evaluation.uncertainty import check_groups, intervals
from raycap.pipelines.features import ensure_features
from raycap.pipelines.loading import read_batches
from raycap.pipelines.recipes import check_choice

log = logging.getLogger(__name__)

_MOST_VALIDATION_IMAGES = 5000


class Entry(NamedTuple):
    model: Model
    captions: list[str]
    statistics: Statistics
    summary: dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    source: str
    split: str
    examples: list[Example]
    entries: list[Entry]


def validation_images(manifest: Manifest) -> list[Example]:
    """What early stopping and the choice of a champion go by."""
    return manifest.split("val")[:_MOST_VALIDATION_IMAGES]


def unseen_by(bundles: Sequence[Bundle], examples: Sequence[Example]) -> list[Example]:
    return [e for e in examples if not any(e.is_in(bundle.seen) for bundle in bundles)]


def caption_examples(bundle: Bundle, examples: Sequence[Example]) -> dict[str, str]:
    """By digest, for those that can be read. The features are in the bundle's own basis,
    whatever data the examples come from."""
    pieces = ensure_features(examples, bundle.backbone, bundle.basis).pieces(examples)
    captioner = FeatureCaptioner(bundle, Hardware.detect())
    return {
        digest: caption.text
        for table in read_batches(pieces, BATCH)
        for digest, caption in zip(
            table["digest"].to_pylist(), captioner(features_of(table)), strict=True
        )
    }


def cider_on(bundle: Bundle, examples: Sequence[Example]) -> float:
    captions = caption_examples(bundle, examples)
    readable = [example for example in examples if example.digest in captions]
    return cider([captions[e.digest] for e in readable], [e.captions for e in readable])


def evaluate(
    models: Sequence[Model],
    manifest: Manifest,
    split: str | None = None,
    groups: int | None = None,
    retrieval: str | None = None,
) -> Evaluation:
    """Every model after the first also gets the intervals of its lead over the first.
    `retrieval` names a method of ranking to score too."""
    split = split or ("test" if len(manifest.split("test")) >= FEWEST_IMAGES else "val")
    check_choice("split", split, SPLITS)
    if retrieval:
        check_choice("method", retrieval, METHODS)
    unseen = unseen_by([model.bundle for model in models], manifest.split(split))
    if left_out := len(manifest.split(split)) - len(unseen):
        who = "the model" if len(models) == 1 else "one of the models"
        log.warning(f"Left out {left_out:,} {split} images that {who} trained on.")
    _check_enough(unseen, split, groups)
    captioned = [caption_examples(model.bundle, unseen) for model in models]
    examples = [e for e in unseen if all(e.digest in own for own in captioned)]
    _check_enough(examples, split, groups)

    log.info(f"Scoring {len(examples):,} {split} images.")
    entries: list[Entry] = []
    for model, by_digest in zip(models, captioned, strict=True):
        captions = [by_digest[example.digest] for example in examples]
        statistics = Statistics.of(captions, [example.captions for example in examples])
        summary: dict[str, Any] = {"model": model.name, "split": split, "left_out": left_out}
        summary |= summarise(captions, statistics, groups)
        novel = (sentence_key(caption) not in model.bundle.seen for caption in captions)
        summary["style"]["novel"] = 100 * fmean(novel)
        if retrieval:
            summary |= evaluate_retrieval(model.bundle, examples, manifest, retrieval)
        if entries:
            summary["lead"] = intervals(statistics, minus=entries[0].statistics)
        entries.append(Entry(model, captions, statistics, summary))
    return Evaluation(manifest.source, split, examples, entries)


def _check_enough(examples: Sequence[Example], split: str, groups: int | None) -> None:
    if len(examples) < FEWEST_IMAGES:
        raise RaycapError(
            f"Scoring needs {FEWEST_IMAGES} images that the model has not trained on, and the "
            f"{split} split has {len(examples)}. Choose another split or add images."
        )
    if groups is not None:
        check_groups(groups, len(examples))
