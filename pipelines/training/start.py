"""The model that training starts from: a new one, or a trained one with a larger vocabulary."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import torch

from raycap.models.architectures import build_decoder
from raycap.models.backbone import Backbone
from raycap.models.basis import Basis
from raycap.models.bundle import Bundle
from raycap.models.decoding import MAX_WORDS, Decoding
from raycap.models.errors import RaycapError
from raycap.models.grounded import GroundedDecoder
from raycap.models.hardware import Hardware
from raycap.models.head import RetrievalHead
from raycap.models.seen import Seen
from raycap.models.text import text_tower
from raycap.models.vocabulary import Vocabulary
from raycap.models.words import repeats
from raycap.pipelines.data.manifest import Example, sentence_key
from raycap.pipelines.recipes import Recipe

_SURVEYED = 20_000  # captions
_OFTEN = 0.05


def vocabulary_for(
    recipe: Recipe, examples: Sequence[Example], parent: Bundle | None
) -> Vocabulary:
    known = parent.vocabulary if parent else Vocabulary(alphanumeric=recipe.alphanumeric)
    captions = (caption for example in examples for caption in example.captions)
    vocabulary = known.grown(captions, recipe.min_word_count)
    if not vocabulary.words:
        raise RaycapError(
            f"No word is in the training captions {recipe.min_word_count} times. "
            "Add captions, or use --set min_word_count=1."
        )
    return vocabulary


def check_fits(recipe: Recipe, parent: Bundle) -> None:
    ours, theirs = recipe.settings(), Recipe.model_validate(parent.recipe).settings()
    for key, value in theirs.items():
        fixed = key in ("encoder", "alphanumeric") or key.startswith("decoder.")
        if fixed and "dropout" not in key and ours[key] != value:
            raise RaycapError(
                f"The model to continue has {key}={value}, which can't become {ours[key]}. "
                "Leave --recipe out to use the model's own."
            )


def starting_bundle(
    recipe: Recipe, basis: Basis, examples: Sequence[Example], parent: Bundle | None = None
) -> Bundle:
    vocabulary = vocabulary_for(recipe, examples, parent)
    captions = [caption for example in examples for caption in example.captions]
    counts = Counter(token for caption in captions for token in vocabulary.encode(caption))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        decoder = build_decoder(recipe.decoder, len(vocabulary), len(basis.vector_mean))
        decoder.set_prior(torch.tensor([counts[token] for token in range(len(vocabulary))]))
        if isinstance(decoder, GroundedDecoder):
            prompts = [f"a photo of {word}." for word in vocabulary.words]
            decoder.set_lexicon(text_tower(Hardware.detect())(prompts))
        head = parent.head if parent else RetrievalHead(recipe.encoder, len(basis.vector_mean))
    if parent:
        decoder.inherit(parent.decoder)

    seen = (parent.seen if parent else Seen()).plus(map(sentence_key, captions))
    seen = seen.plus(identity for example in examples for identity in example.identities)
    backbone = parent.backbone if parent else Backbone(recipe.encoder)
    decoding = _suited(recipe.decoding, list(map(vocabulary.split, captions[:_SURVEYED])))
    return Bundle(backbone, basis, vocabulary, decoder, head, decoding, seen, recipe.model_dump())


def _suited(decoding: Decoding, sentences: Sequence[Sequence[str]]) -> Decoding:
    """Rules that suit everyday captions must not forbid what the user's own captions do."""
    if fmean(repeats(words, decoding.no_repeat) for words in sentences) > _OFTEN:
        decoding = replace(decoding, no_repeat=0)
    too_long = fmean(len(words) > decoding.max_words for words in sentences)
    if decoding.max_words == Decoding.max_words and too_long > _OFTEN:
        decoding = replace(decoding, max_words=min(max(map(len, sentences)), MAX_WORDS))
    return decoding
