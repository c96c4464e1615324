"""Scores a model on images that it has not trained on."""

import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from raycap.models.bundle import Bundle
from raycap.models.captioner import FeatureCaptioner
from raycap.models.errors import RaycapError
from raycap.models.hardware import Hardware
from raycap.pipelines.data.annotations import SPLITS
from raycap.pipelines.data.manifest import Example, Manifest
from raycap.pipelines.feature_store import FeatureStore, Slice, from_columns
from raycap.pipelines.features import ensure_features
from raycap.pipelines.metrics import Scores, score_captions
from raycap.pipelines.recipes import check_choice

log = logging.getLogger(__name__)

FEWEST_IMAGES = 2  # CIDEr weighs words by how few images have them, so for one image it is 0
_MOST_VALIDATION_IMAGES = 5000


class Captioned(NamedTuple):
    captions: list[str]
    references: list[list[str]]


def validation_images(manifest: Manifest) -> list[Example]:
    """What early stopping and the choice of a champion go by."""
    return manifest.split("val")[:_MOST_VALIDATION_IMAGES]


def scoring_split(manifest: Manifest) -> str:
    return "test" if len(manifest.split("test")) >= FEWEST_IMAGES else "val"


def caption_slices(captioner: FeatureCaptioner, slices: Iterable[Slice]) -> Captioned:
    result = Captioned([], [])
    for wanted in slices:
        result.captions.extend(c.text for c in captioner(from_columns(wanted.read())))
        result.references.extend(wanted.captions)
    return result


def caption_examples(bundle: Bundle, examples: Sequence[Example]) -> Captioned:
    """From features in the bundle's own basis, whatever data the examples come from."""
    features = ensure_features(examples, FeatureStore(bundle.encoder, bundle.basis))
    captioner = FeatureCaptioner(bundle, Hardware.detect())
    return caption_slices(captioner, features.slices(examples))


def evaluate(bundle: Bundle, manifest: Manifest, split: str | None = None) -> Scores:
    split = split or scoring_split(manifest)
    check_choice("split", split, SPLITS)
    examples = manifest.split(split)
    unseen = [example for example in examples if example.digest not in bundle.trained_on]
    if seen := len(examples) - len(unseen):
        log.warning(f"Left out {seen:,} {split} images that the model trained on.")
    captioned = caption_examples(bundle, unseen)
    if len(captioned.captions) < FEWEST_IMAGES:
        raise RaycapError(
            f"Scoring needs {FEWEST_IMAGES} images that the model has not trained on, and the "
            f"{split} split has {len(captioned.captions)}. Choose another split or add images."
        )
    log.info(f"Scoring {len(captioned.captions):,} {split} images.")
    return score_captions(*captioned)
