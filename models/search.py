"""Batched beam search and sampling, for every decoder. A beam of one is greedy decoding."""

from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from raycap.models.decoder import Decoder, Rows
from raycap.models.decoding import Decoding
from raycap.models.encoders import Features
from raycap.models.vocabulary import END, PAD, START

_ByPlace = Callable[[Tensor, float], Tensor]  # from rows to places, with a value for ended ones


class Found(NamedTuple):
    """Each image's sentences, best first. A place that none could fill scores -inf."""

    tokens: Tensor  # [images, width, length], each closed by END and filled out with PAD
    scores: Tensor  # [images, width]


class Beams(NamedTuple):
    """A sentence at each place, with `width` places for each image."""

    tokens: Tensor  # [places, length], from START
    log_p: Tensor  # [places]
    log_p_if_ended: Tensor  # [places, length - 1]: at each length so far
    going: Tensor  # [places]


@torch.no_grad()
def search(decoder: Decoder, features: Features, decoding: Decoding) -> Found:
    *_, beams = steps(decoder, features, decoding)
    return finish(beams, decoding)


def steps(
    decoder: Decoder, features: Features, decoding: Decoding, fixed: bool = False
) -> Iterator[Beams]:
    """The beams after each word. Sentences that have ended are left out of the next step, unless
    the shapes are `fixed`: then no step depends on a value, and the host never waits for one."""
    width, device = decoding.width, features.grid.device
    places = torch.arange(len(features.grid) * width, device=device)
    going = places % (1 if decoding.temperature else width) == 0  # beams start as one
    tokens = torch.full((len(places), 1), START, device=device)
    log_p = going.float().log()
    log_p_if_ended = log_p.new_empty(len(places), 0)
    context, state = decoder.start(features)
    state_rows = places // width  # where each place's state is

    for _ in range(decoding.max_words + 1):
        rows = Rows(places if fixed else places[going], width)
        if not len(rows.places):
            return
        state = [part[state_rows[rows.places]] for part in state]
        output, state = decoder.step(decoder.read(tokens[rows.places, -1]), state, context, rows)
        next_log_p = decoder.logits(output, context, rows.images).float().log_softmax(-1)
        decoding.restrict(next_log_p, tokens[rows.places, 1:])
        by_place = partial(_by_place, rows, going)
        ended = log_p + by_place(next_log_p[:, END], -inf)

        if decoding.temperature:
            parents, token, log_p = places, *_draw(next_log_p, log_p, by_place, decoding)
        else:
            parents, token, log_p = _keep_best(next_log_p, log_p, by_place, width)
        tokens = torch.cat([tokens[parents], token[:, None]], 1)
        log_p_if_ended = torch.cat([log_p_if_ended, ended[:, None]], 1)[parents]
        going = (token != END) & (token != PAD) & log_p.isfinite()
        state_rows = torch.searchsorted(rows.places, parents)
        yield Beams(tokens, log_p, log_p_if_ended, going)


def finish(beams: Beams, decoding: Decoding) -> Found:
    """A sentence that ran into the limit ends wherever it scores best, which is after a whole
    phrase rather than after "with a"."""
    tokens = beams.tokens[:, 1:]
    position = torch.arange(tokens.shape[1], device=tokens.device)
    scores = beams.log_p_if_ended / (position + 1) ** decoding.length_penalty
    end = (tokens == END).int().argmax(1, keepdim=True)
    end = torch.where(end == decoding.max_words, scores.argmax(1, keepdim=True), end)
    tokens = tokens.where(position < end, PAD).scatter(1, end, END)
    scores = scores.gather(1, end)[:, 0].where(beams.log_p.isfinite(), -inf)
    scores, order = scores.view(-1, decoding.width).sort(1, True)
    return Found(tokens.view(*order.shape, -1).take_along_dim(order[..., None], 1), scores)


def _by_place(rows: Rows, going: Tensor, values: Tensor, otherwise: float) -> Tensor:
    table = values.new_empty((len(going), *values.shape[1:])).index_copy_(0, rows.places, values)
    return table.where(going if values.dim() == 1 else going[:, None], otherwise)


def _keep_best(
    next_log_p: Tensor, log_p: Tensor, by_place: _ByPlace, width: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each place's parent, token and log p. A beam offers its best few words; one that has ended
    offers PAD, once and at no cost."""
    count = min(width, next_log_p.shape[1])
    best = next_log_p.topk(count)
    offers, gains = by_place(best.indices, PAD), by_place(best.values, -inf)
    gains[:, 0] = by_place(best.values[:, 0], 0)

    totals = (log_p[:, None] + gains).view(-1, width * count)
    log_p, chosen = totals.topk(width)
    chosen += torch.arange(len(totals), device=chosen.device)[:, None] * totals.shape[1]
    chosen = chosen.flatten()
    return chosen // count, offers.flatten()[chosen], log_p.flatten()


def _draw(
    next_log_p: Tensor, log_p: Tensor, by_place: _ByPlace, decoding: Decoding
) -> tuple[Tensor, Tensor]:
    """Each place's token and log p. `torch.multinomial` would draw a number for every word."""
    weights = ((next_log_p - next_log_p.amax(1, True)) / max(decoding.temperature, 1e-6)).exp()
    bounds = weights.cumsum(1)
    draws = bounds[:, -1:] * (1 - torch.rand_like(bounds[:, -1:]))  # above 0, the weight of PAD
    token = torch.searchsorted(bounds, draws)
    return by_place(token[:, 0], PAD), log_p + by_place(next_log_p.gather(1, token)[:, 0], 0)
