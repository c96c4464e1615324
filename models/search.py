"""Batched beam search, for every decoder. A width of one is greedy decoding."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from raycap.models.decoder import Decoder, Rows
from raycap.models.encoders import Features
from raycap.models.errors import RaycapError
from raycap.models.vocabulary import END, PAD, START, UNKNOWN

MAX_BEAM = 32


@dataclass(frozen=True)
class Decoding:
    beam: int = 3
    length_penalty: float = 0.7  # a caption scores log p / tokens ** length_penalty
    max_words: int = 40  # a caption that hasn't ended by then is cut

    def __post_init__(self) -> None:
        if not 1 <= self.beam <= MAX_BEAM:
            raise RaycapError(f"The beam width must be from 1 to {MAX_BEAM}, not {self.beam}.")
        if self.max_words < 1:
            raise RaycapError("decoding.max_words must be at least 1.")


class Best(NamedTuple):
    tokens: Tensor  # [images, length], filled out with PAD
    scores: Tensor  # [images]


@torch.inference_mode()
def beam_search(decoder: Decoder, features: Features, decoding: Decoding) -> Best:
    images, width, device = len(features.grid), decoding.beam, features.grid.device
    first_place = torch.arange(images, device=device)[:, None] * width

    # One beam per place. Those not yet in use are impossible; those that ended keep their place.
    log_p = torch.full((images, width), -inf, device=device)
    log_p[:, 0] = 0
    tokens = torch.full((images * width, 1), START, device=device)
    rows = Rows(first_place[:, 0], width)
    context, state = decoder.start(features)

    for words in range(decoding.max_words):
        output, state = decoder.step(decoder.read(tokens[rows.places, -1]), state, context, rows)
        next_log_p = decoder.logits(output).float().log_softmax(-1)
        next_log_p[:, [PAD, START, UNKNOWN] if words else [PAD, START, UNKNOWN, END]] = -inf

        # A beam offers its best few words. One that has ended offers PAD, at no cost.
        best = next_log_p.topk(min(width, next_log_p.shape[1]))
        offers = torch.full((images * width, best.values.shape[1]), PAD, device=device)
        gains = torch.full_like(offers, -inf, dtype=log_p.dtype)
        gains[:, 0] = 0
        offers[rows.places], gains[rows.places] = best.indices, best.values

        log_p, chosen = (log_p.view(-1, 1) + gains).view(images, -1).topk(width)
        parents = (first_place + chosen // offers.shape[1]).flatten()
        token = offers.view(images, -1).gather(1, chosen).flatten()
        tokens = torch.cat([tokens[parents], token[:, None]], 1)

        going = ((token != END) & (token != PAD) & log_p.flatten().isfinite()).nonzero()[:, 0]
        if not len(going):
            break
        parent_rows = torch.searchsorted(rows.places.contiguous(), parents[going])
        state, rows = [part[parent_rows] for part in state], Rows(going, width)

    return _winners(tokens[:, 1:].view(images, width, -1), log_p, decoding.length_penalty)


def _winners(tokens: Tensor, log_p: Tensor, length_penalty: float) -> Best:
    """Each image's best beam that ended, or its best of all if none did."""
    scores = log_p / (tokens != PAD).sum(2).clamp(min=1) ** length_penalty
    ended = (tokens == END).any(2) & log_p.isfinite()
    cut_short = ~ended & ended.any(1, keepdim=True)
    scores, winners = scores.masked_fill(cut_short, -inf).max(1)
    return Best(tokens[torch.arange(len(tokens)), winners], scores)
