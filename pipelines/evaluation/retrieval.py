"""Scores retrieval in both directions. Nothing is fitted on the images being scored."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from math import log as ln
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from raycap.models.bundle import Bundle
from raycap.models.encoders import Features
from raycap.models.errors import RaycapError
from raycap.models.head import as_query
from raycap.models.matcher import SHORTLIST, Matcher
from raycap.pipelines.columns import column_of, features_of, tensor_of
from raycap.pipelines.data.manifest import Example, Manifest
from raycap.pipelines.evaluation.ranks import retrieval_scores
from raycap.pipelines.features import ensure_features
from raycap.pipelines.pool import map_blocks
from raycap.pipelines.sentences import sentence_vectors

log = logging.getLogger(__name__)

METHODS = ("embedding", "rerank", "likelihood")
_MOST_IMAGES, _MOST_CAPTIONS = 5000, 5  # the largest published protocol
_BACKGROUND = 200  # images that a sentence's average likelihood is taken over
_BLOCK = 24  # images


def evaluate_retrieval(
    bundle: Bundle, examples: Sequence[Example], manifest: Manifest, method: str
) -> dict[str, Any]:
    if len(examples) > _MOST_IMAGES:
        log.warning(f"Retrieval is scored on {_MOST_IMAGES:,} of the {len(examples):,} images.")
        examples = examples[:_MOST_IMAGES]
    features = ensure_features(examples, bundle.backbone, bundle.basis).read(examples)
    pairs = [(n, text) for n, e in enumerate(examples) for text in e.captions[:_MOST_CAPTIONS]]
    # Each distinct sentence is scored once, so that equal ones tie exactly.
    places: dict[str, int] = {}
    columns = torch.tensor([places.setdefault(text, len(places)) for _, text in pairs])
    sentences = list(places)

    if method == "likelihood":
        background = _background(bundle, manifest, examples[0].split)
        i2t, t2i = _by_likelihood(bundle, features, background, sentences)
    else:
        i2t, t2i = _by_embedding(Matcher(bundle), features, sentences, rerank=method == "rerank")
    scores = retrieval_scores(i2t[:, columns], t2i[columns], torch.tensor([n for n, _ in pairs]))
    return {**scores, "retrieval_method": method, "retrieval_images": len(examples)}


def _by_embedding(
    matcher: Matcher, features: Features, sentences: Sequence[str], rerank: bool
) -> tuple[Tensor, Tensor]:
    images = matcher.embed_images(features)
    texts = matcher.bundle.head.embed_sentences(sentence_vectors(sentences))
    i2t, t2i = as_query(images) @ texts.T, as_query(texts) @ images.T
    if rerank:
        for_image, for_sentence = matcher.sentence_bonuses, matcher.image_bonuses
        _rerank(i2t, lambda n, best: for_image(features.take([n]), [sentences[m] for m in best]))
        _rerank(t2i, lambda n, best: for_sentence(sentences[n], features.take(best)))
    return i2t, t2i


def _rerank(scores: Tensor, bonuses: Callable[[int, list[int]], Tensor]) -> None:
    for query, best in enumerate(scores.topk(min(SHORTLIST, scores.shape[1])).indices.tolist()):
        scores[query, best] += bonuses(query, best)


def _background(bundle: Bundle, manifest: Manifest, split: str | None) -> Features:
    others = [example for example in manifest.examples if example.split != split][:_BACKGROUND]
    stored = ensure_features(others, bundle.backbone, bundle.basis)
    if not (others := stored.usable(others)):
        raise RaycapError(
            f"Ranking by likelihood needs images outside the {split} split, to average over. "
            "Give the whole data set."
        )
    return stored.read(others)


def _by_likelihood(
    bundle: Bundle, features: Features, background: Features, sentences: Sequence[str]
) -> tuple[Tensor, Tensor]:
    """Sentences are ranked against their average likelihood, or short ones would always win."""
    images = Features(*map(torch.cat, zip(features, background, strict=True)))
    columns = {name: column_of(part) for name, part in images._asdict().items()}
    rows = pa.table({"row": range(len(images.grid)), **columns})
    blocks = [rows.slice(start, _BLOCK) for start in range(0, len(rows), _BLOCK)]
    scored = pa.concat_tables(
        map_blocks("Likelihoods", blocks, partial(_Scorer, bundle, sentences))
    )
    table = tensor_of(scored.sort_by("row")["log_p"], torch.float32)
    log_p, elsewhere = table.split([len(features.grid), len(background.grid)])
    return log_p - (elsewhere.logsumexp(0) - ln(len(elsewhere))), log_p.T


class _Scorer:
    def __init__(self, bundle: Bundle, sentences: Sequence[str]) -> None:
        self.matcher, self.sentences = Matcher(bundle), sentences

    def __call__(self, block: pa.Table) -> pa.Table:
        log_p = self.matcher.log_likelihoods(features_of(block), self.sentences)
        return pa.table({"row": block["row"], "log_p": column_of(log_p)})
