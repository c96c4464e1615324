"""How well images and sentences match, in one model's eyes."""

import threading
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from raycap.models.bundle import Bundle
from raycap.models.captioner import Captioner, FeatureCaptioner
from raycap.models.encoders import Features
from raycap.models.errors import QueryError
from raycap.models.hardware import Hardware
from raycap.models.head import as_query
from raycap.models.images import Pixels
from raycap.models.pairs import log_likelihoods
from raycap.models.text import TextTower, text_tower

MAX_QUERY = 2000  # characters
MAX_HITS = 1000
SHORTLIST = 10  # candidates that reranking reorders
_RERANK_WEIGHT = 0.002  # of a log-likelihood, beside a cosine
_loading_tower = threading.Lock()  # or requests that come together would each load one


def check_sentence(sentence: str) -> None:
    if len(sentence) > MAX_QUERY:
        raise QueryError(f"The text is over the limit of {MAX_QUERY:,} characters. Shorten it.")
    if not sentence.strip():
        raise QueryError("The text is empty. Describe an image in a few words.")


def summarised(features: Features) -> Features:
    """With the grid as one region: a tenth of the size, and it reranks as well."""
    return features._replace(grid=features.grid.float().mean(1, keepdim=True).half())


class Matcher:
    """The CNN and the text tower are each loaded when they are first needed."""

    def __init__(self, bundle: Bundle, hardware: Hardware | None = None) -> None:
        self.bundle, self.hardware = bundle, hardware or Hardware.detect()
        self.caption_features = FeatureCaptioner(bundle, self.hardware)

    @cached_property
    def captioner(self) -> Captioner:
        encoder = self.bundle.backbone.encoder(self.hardware)
        return Captioner(self.bundle, encoder, self.caption_features)

    @property
    def _tower(self) -> TextTower:
        with _loading_tower:
            return text_tower(self.hardware)

    def embed_images(self, features: Features) -> Tensor:
        return self.bundle.head.embed_images(features.vector.cpu())

    def embed_sentences(self, sentences: Sequence[str]) -> Tensor:
        return self.bundle.head.embed_sentences(self._tower(sentences))

    def cuts(self, sentence: str) -> bool:
        return self._tower.cuts(sentence)

    def match(self, image: Pixels, sentences: Sequence[str]) -> list[float]:
        if not 1 <= len(sentences) <= MAX_HITS:
            raise QueryError(f"Give 1 to {MAX_HITS:,} sentences, not {len(sentences):,}.")
        for sentence in sentences:
            check_sentence(sentence)
        (query,) = as_query(self.embed_images(self.captioner.features([image])))
        scores: list[float] = (self.embed_sentences(sentences) @ query).tolist()
        return scores

    def log_likelihoods(self, features: Features, sentences: Sequence[str]) -> Tensor:
        """[images, sentences]."""
        features = features.to(self.hardware.device, self.hardware.dtype)
        tokens = list(map(self.bundle.vocabulary.encode, sentences))
        return log_likelihoods(self.caption_features.decoder, features, tokens).cpu()

    def image_bonuses(self, sentence: str, shortlist: Features) -> Tensor:
        """What reranking adds to the scores of the images found for a sentence."""
        return _as_bonuses(self.log_likelihoods(summarised(shortlist), [sentence])[:, 0])

    def sentence_bonuses(self, image: Features, shortlist: Sequence[str]) -> Tensor:
        """Against the average image, whose features are zero, or short sentences would win."""
        both = Features(*(torch.cat([part, torch.zeros_like(part)]) for part in summarised(image)))
        given, anyway = self.log_likelihoods(both, shortlist)
        return _as_bonuses(given - anyway)


def _as_bonuses(evidence: Tensor) -> Tensor:
    """Never negative, so that the shortlist stays ahead of the other candidates."""
    return _RERANK_WEIGHT * (evidence - evidence.min())
