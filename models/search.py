"""Batched beam search and sampling, for every decoder. A beam of one is greedy decoding."""

from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from raycap.models.decoder import Decoder, Rows
from raycap.models.decoding import Decoding
from raycap.models.encoders import Features
from raycap.models.vocabulary import END, PAD, START


class Found(NamedTuple):
    """Each image's sentences, best first. A place that none could fill scores -inf."""

    tokens: Tensor  # [images, width, length], each closed by END and filled out with PAD
    scores: Tensor  # [images, width]


@torch.no_grad()
def search(decoder: Decoder, features: Features, decoding: Decoding) -> Found:
    images, width, device = len(features.grid), decoding.width, features.grid.device
    places = torch.arange(images * width, device=device)

    # A sentence per place. Beams start as one, so the other places are impossible for now.
    tokens = torch.full((len(places), 1), START, device=device)
    log_p = torch.zeros(len(places), device=device)
    if not decoding.temperature:
        log_p[places % width > 0] = -inf
    log_p_if_ended = log_p.new_empty(len(places), 0)  # at each length so far
    rows = Rows(places[log_p == 0], width)
    context, state = decoder.start(features)
    state = [part[rows.images] for part in state]

    while len(rows.places):
        output, state = decoder.step(decoder.read(tokens[rows.places, -1]), state, context, rows)
        next_log_p = decoder.logits(output, context, rows.images).float().log_softmax(-1)
        decoding.restrict(next_log_p, tokens[rows.places, 1:])
        ended = log_p + _by_place(next_log_p[:, END], rows, len(places), -inf)

        if decoding.temperature:
            parents, token, log_p = places, *_draw(next_log_p, log_p, rows, decoding.temperature)
        else:
            parents, token, log_p = _keep_best(next_log_p, log_p, rows)
        tokens = torch.cat([tokens, token[:, None]], 1)
        tokens[:, :-1] = tokens[parents, :-1]
        log_p_if_ended = torch.cat([log_p_if_ended, ended[:, None]], 1)[parents]

        going = places[(token != END) & (token != PAD) & log_p.isfinite()]
        parent_rows = torch.searchsorted(rows.places, parents[going])
        state, rows = [part[parent_rows] for part in state], Rows(going, width)

    tokens, scores = _finish(tokens[:, 1:], log_p_if_ended, decoding)
    scores, order = scores.where(log_p.isfinite(), -inf).view(images, width).sort(1, True)
    return Found(tokens.view(images, width, -1).take_along_dim(order[..., None], 1), scores)


def _by_place(values: Tensor, rows: Rows, places: int, otherwise: float) -> Tensor:
    table = values.new_full((places, *values.shape[1:]), otherwise)
    return table.index_copy_(0, rows.places, values)


def _keep_best(next_log_p: Tensor, log_p: Tensor, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
    """Each place's parent, token and log p. A beam offers its best few words; one that has ended
    offers PAD, once and at no cost."""
    count = min(rows.width, next_log_p.shape[1])
    best = next_log_p.topk(count)
    offers = _by_place(best.indices, rows, len(log_p), PAD)
    gains = _by_place(best.values, rows, len(log_p), -inf)
    gains[:, 0] = _by_place(best.values[:, 0], rows, len(log_p), 0)

    totals = (log_p[:, None] + gains).view(-1, rows.width * count)
    log_p, chosen = totals.topk(rows.width)
    chosen += torch.arange(len(totals), device=chosen.device)[:, None] * totals.shape[1]
    return chosen.flatten() // count, offers.take(chosen).flatten(), log_p.flatten()


def _draw(
    next_log_p: Tensor, log_p: Tensor, rows: Rows, temperature: float
) -> tuple[Tensor, Tensor]:
    """Each place's token and log p. `torch.multinomial` would draw a number for every word."""
    weights = ((next_log_p - next_log_p.amax(1, True)) / max(temperature, 1e-6)).exp()
    bounds = weights.cumsum(1)
    draws = bounds[:, -1:] * (1 - torch.rand_like(bounds[:, -1:]))  # above 0, the weight of PAD
    token = torch.searchsorted(bounds, draws)
    gain = _by_place(next_log_p.gather(1, token)[:, 0], rows, len(log_p), 0)
    return _by_place(token[:, 0], rows, len(log_p), PAD), log_p + gain


def _finish(tokens: Tensor, log_p_if_ended: Tensor, decoding: Decoding) -> tuple[Tensor, Tensor]:
    """Tokens and scores. A sentence that ran into the limit ends wherever it scores best, which
    is after a whole phrase rather than after "with a"."""
    position = torch.arange(tokens.shape[1], device=tokens.device)
    scores = log_p_if_ended / (position + 1) ** decoding.length_penalty
    end = (tokens == END).int().argmax(1, keepdim=True)
    end = torch.where(end == decoding.max_words, scores.argmax(1, keepdim=True), end)
    return tokens.where(position < end, PAD).scatter(1, end, END), scores.gather(1, end)[:, 0]
