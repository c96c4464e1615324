"""How unlikely a decoder finds given captions: the training loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from raycap.models.decoder import Decoder, Rows
from raycap.models.deferred import DeferredGradients
from raycap.models.encoders import Features
from raycap.models.entropy import cross_entropy
from raycap.models.vocabulary import PAD, START


def caption_losses(
    decoder: Decoder,
    features: Features,
    tokens: Tensor,
    label_smoothing: float = 0.0,
    temperature: float | None = None,
) -> Tensor:
    """-log p(caption | image): tokens [images, width, length] → [images, width].

    With a `temperature`, p is the chance that `search` would sample the caption.
    Captions are stepped longest first, so those still going at any step are the leading rows.
    """
    images, width, _ = tokens.shape
    targets = tokens.flatten(0, 1)
    order = (targets != PAD).sum(1).argsort(descending=True, stable=True)
    targets = targets[order].T  # [length, rows]
    inputs = F.pad(targets[:-1], (0, 0, 1, 0), value=START)
    real = targets != PAD

    context, state = decoder.start(features)
    state = [part[order // width] for part in state]
    outputs = []
    words = decoder.read(inputs[real]).split(real.sum(1).tolist())
    with DeferredGradients():
        for word in words:
            rows = Rows(order[: len(word)], width)
            output, state = decoder.step(word, [part[: len(word)] for part in state], context, rows)
            outputs.append(output)

    places = order.expand_as(real)[real]
    logits = decoder.logits(torch.cat(outputs), context, places // width)
    losses = cross_entropy(logits, targets[real], label_smoothing, temperature)
    totals = losses.new_zeros(images * width).index_add(0, places, losses)
    return totals.view(images, width)
