"""What a decoder is trained towards."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from raycap.models.bundle import Bundle
from raycap.models.encoders import Features
from raycap.models.likelihood import caption_losses
from raycap.models.search import search
from raycap.models.vocabulary import PAD
from raycap.pipelines.training.reward import CiderReward

Captions = Sequence[Sequence[str]]  # each image's

_SAMPLES = 5  # for each image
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
        self.bundle = bundle
        self.sampling = replace(bundle.decoding, top=_SAMPLES, temperature=1.0)
        self.reward = CiderReward(list(map(self._split, corpus[:_MOST_CORPUS_IMAGES])))

    def _split(self, captions: Sequence[str]) -> list[list[str]]:
        return list(map(self.bundle.vocabulary.split, captions))

    def __call__(self, features: Features, captions: Captions) -> Tally:
        decoder, vocabulary = self.bundle.decoder, self.bundle.vocabulary
        tokens = search(decoder.eval(), features, self.sampling).tokens
        rewards = torch.tensor(
            [
                self.reward(list(map(vocabulary.spell, samples)), self._split(references))
                for samples, references in zip(tokens.tolist(), captions, strict=True)
            ],
            device=tokens.device,
        )
        advantages = rewards - rewards.mean(1, keepdim=True)
        loss = (advantages * caption_losses(decoder.train(), features, tokens)).sum()
        measured = rewards.new_tensor(rewards.numel())
        return Tally(loss, (tokens != PAD).sum(), 100 * rewards.sum(), measured)


Objective = Likelihood | SelfCritical
