"""Fits a model's retrieval head. That takes seconds once the captions are encoded."""

from collections.abc import Sequence
from copy import deepcopy
from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor

from raycap.models.bundle import Bundle
from raycap.models.hardware import Hardware
from raycap.models.head import SHARPNESS, RetrievalHead, as_query
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.evaluation.ranks import RECALLS, retrieval_scores
from raycap.pipelines.features import ensure_features
from raycap.pipelines.sentences import sentence_blocks, sentence_vectors

_MOST_IMAGES, _MOST_VALIDATION_IMAGES, _MOST_CAPTIONS = 20_000, 1000, 5
_BATCH = 512  # images: the more there are, the harder the wrong answers
_EPOCHS = 12
_FEWEST_STEPS = 150  # for a CNN that knows nothing of the text tower's space
_LEARNING_RATE, _AFRESH_RATE = 3e-4, 8e-4  # the second is for such a CNN
_HUB_WEIGHT = 0.65


class Pairs(NamedTuple):
    images: Tensor  # the CNN's vectors
    sentences: Tensor  # the text tower's
    owners: Tensor  # each sentence's image, in order


class HeadData:
    """Its sentences are encoded at once, while no training job holds the cluster."""

    def __init__(self, train: Sequence[Example], validation: Sequence[Example]) -> None:
        self.splits = train[:_MOST_IMAGES], validation[:_MOST_VALIDATION_IMAGES]
        for _ in sentence_blocks(_captions([*self.splits[0], *self.splits[1]])):
            pass


def fit_head(bundle: Bundle, data: HeadData) -> tuple[RetrievalHead, dict[str, float]]:
    """From the head that `bundle` has. Also gives the validation scores."""
    train, validation = (_pairs(bundle, examples) for examples in data.splits)
    head = deepcopy(bundle.head)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(bundle.recipe["seed"])
        if not head.known_images.any():  # or else it continues another model's
            mean = bundle.basis.vector_mean * bundle.basis.vector_scale
            head.begin(train.images.float(), train.sentences, mean)
        return head, fit(head, train, validation)


def _captions(examples: Sequence[Example]) -> list[str]:
    return [caption for example in examples for caption in example.captions[:_MOST_CAPTIONS]]


def _pairs(bundle: Bundle, examples: Sequence[Example]) -> Pairs:
    stored = ensure_features(examples, bundle.backbone, bundle.basis)
    examples = stored.usable(examples)
    owners = torch.tensor([n for n, example in enumerate(examples) for _ in _captions([example])])
    return Pairs(stored.read(examples).vector, sentence_vectors(_captions(examples)), owners)


def fit(head: RetrievalHead, train: Pairs, validation: Pairs) -> dict[str, float]:
    _contrast(head.train(), train)
    head.eval().remember(train.images, train.sentences)

    # Where many images share a caption, a true match can look like a hub.
    trials = {weight: _scores(head, weight, validation) for weight in (_HUB_WEIGHT, 0.0)}
    recalls = [f"{way}_r{k}" for way in ("i2t", "t2i") for k in RECALLS]
    best = max(trials, key=lambda weight: sum(trials[weight][key] for key in recalls))
    head.hub_weight.fill_(best)
    return trials[best]


def _contrast(head: RetrievalHead, pairs: Pairs) -> None:
    """Each caption picks its image from a batch, and each image its captions."""
    hardware, count = Hardware.detect(), len(pairs.images)
    steps = max(_EPOCHS * ceil(count / _BATCH), 0 if head.one_space else _FEWEST_STEPS)
    rate = _LEARNING_RATE if head.one_space else _AFRESH_RATE
    optimizer = torch.optim.Adam(head.to(hardware.device).parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        chosen = torch.randperm(count)[:_BATCH].sort().values
        own = torch.isin(pairs.owners, chosen)
        owners = torch.searchsorted(chosen, pairs.owners[own])
        inputs = pairs.images[chosen], pairs.sentences[own]
        with hardware.autocast():
            images, sentences = head(*(side.to(hardware.device) for side in inputs))
            logits = (images @ sentences.T).float() * SHARPNESS
        log_p = logits.log_softmax(0) + logits.log_softmax(1)
        optimizer.zero_grad()
        log_p[owners, torch.arange(len(owners))].mean().neg().backward()
        optimizer.step()
        schedule.step()
    head.cpu()


def _scores(head: RetrievalHead, hub_weight: float, pairs: Pairs) -> dict[str, float]:
    head.hub_weight.fill_(hub_weight)
    images, sentences = head.embed_images(pairs.images), head.embed_sentences(pairs.sentences)
    i2t, t2i = as_query(images) @ sentences.T, as_query(sentences) @ images.T
    return retrieval_scores(i2t, t2i, pairs.owners)
