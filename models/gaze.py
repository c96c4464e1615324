"""Where a decoder looked for each word."""

from copy import deepcopy

import torch
from torch import Tensor

from raycap.models.aicrl import AttentionDecoder
from raycap.models.decoder import Decoder
from raycap.models.encoders import Features
from raycap.models.likelihood import caption_losses


@torch.no_grad()
def gaze(decoder: Decoder, features: Features, tokens: Tensor) -> Tensor | None:
    """tokens: [images, 1, length] → [images, length, regions]. None without attention."""
    if not isinstance(decoder, AttentionDecoder):
        return None
    steps: list[Tensor] = []
    # The hook goes on a twin with the same weights, since other threads may be using the decoder.
    twin = deepcopy(decoder, {id(w): w for w in (*decoder.parameters(), *decoder.buffers())})
    twin.attention.alpha.register_forward_hook(lambda _, __, alpha: steps.append(alpha))
    caption_losses(twin, features, tokens)
    return torch.cat(steps, 1)
