"""What a decoder is trained towards."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from raycap.models.bundle import Bundle
from raycap.models.dropout import Dropout
from raycap.models.encoders import Features
from raycap.models.likelihood import caption_losses
from raycap.models.search import search
from raycap.models.vocabulary import PAD
from raycap.models.words import repeats
from raycap.pipelines.training.reward import CiderReward, bleu_rewards

Captions = Sequence[Sequence[str]]  # each image's

_SAMPLES = 5  # for each image
_TEMPERATURE = 0.7  # at 1, label smoothing puts a random word into most samples
_BLEU_WEIGHT = 2  # which makes its share of the reward about that of CIDEr
_MOST_CORPUS_IMAGES = 20_000  # plenty to tell how rare a phrase is, in bounded memory


class Tally(NamedTuple):
    """Sums over one worker's batch, so that workers can add theirs up."""

    loss: Tensor
    tokens: Tensor
    measure: Tensor  # what the curves show, to be divided by `measured`
    measured: Tensor


class Likelihood:
    """The papers' objective: the references' negative log-likelihood."""

    measure = "train_loss"

    def __init__(self, bundle: Bundle, label_smoothing: float) -> None:
        self.bundle, self.label_smoothing = bundle, label_smoothing

    def __call__(self, features: Features, captions: Captions) -> Tally:
        tokens = self.bundle.vocabulary.encode_batch(captions).to(features.grid.device)
        decoder = self.bundle.decoder.train()
        loss = caption_losses(decoder, features, tokens, self.label_smoothing).sum()
        count = (tokens != PAD).sum()
        return Tally(loss, count, loss, count)


class SelfCritical:
    """Sample a few captions, and make those that score above their fellows more likely."""

    measure = "train_reward"

    def __init__(self, bundle: Bundle, corpus: Captions) -> None:
        self.bundle, self.dropout = bundle, Dropout(bundle.decoder.config.image_dropout)
        self.sampling = replace(
            bundle.decoding, top=_SAMPLES, temperature=_TEMPERATURE, no_repeat=0
        )
        self.cider = CiderReward(list(map(self._split, corpus[:_MOST_CORPUS_IMAGES])))

    def _split(self, captions: Sequence[str]) -> list[list[str]]:
        return list(map(self.bundle.vocabulary.split, captions))

    def rewards(self, samples: list[list[int]], references: Sequence[str]) -> list[float]:
        sentences = list(map(self.bundle.vocabulary.spell, samples))
        truth, run = self._split(references), self.bundle.decoding.no_repeat
        scores = self.cider(sentences, truth), bleu_rewards(sentences, truth)
        return [
            (cider + _BLEU_WEIGHT * bleu) / (2 if run and repeats(words, run) else 1)
            for words, cider, bleu in zip(sentences, *scores, strict=True)
        ]

    def __call__(self, features: Features, captions: Captions) -> Tally:
        # The gradient must be that of the very distribution that was sampled, or it can grow
        # without bound. So the only dropout is one mask, on the image, shared by both passes.
        decoder, features = self.bundle.decoder.eval(), Features(*map(self.dropout, features))
        tokens = search(decoder, features, self.sampling).tokens
        losses = caption_losses(decoder, features, tokens, temperature=self.sampling.temperature)
        rewards = losses.new_tensor(list(map(self.rewards, tokens.tolist(), captions, strict=True)))
        loss = ((rewards - rewards.mean(1, keepdim=True)) * losses).sum()
        measured = rewards.new_tensor(rewards.numel())
        return Tally(loss, (tokens != PAD).sum(), 100 * rewards.sum(), measured)


Objective = Likelihood | SelfCritical
