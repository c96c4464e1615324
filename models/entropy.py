"""Cross-entropy that makes its gradient while each block of logits is in the cache.

`F.cross_entropy` with label smoothing writes six tables of rows × vocabulary in fp32.
"""

from math import inf
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from raycap.models.vocabulary import UNWRITTEN

_BLOCK = 2**17  # logits


class _CrossEntropy(Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, targets: Tensor, smoothing: float, temperature: float | None
    ) -> Tensor:
        words, exact = logits.shape[1], torch.promote_types(logits.dtype, torch.float32)
        rows = _BLOCK // words + 1 if logits.is_cpu else len(logits)
        gradient, losses = torch.empty_like(logits), []
        for block, target, out in zip(
            *(t.split(rows) for t in (logits, targets[:, None], gradient)), strict=True
        ):
            block = block.to(exact)
            if temperature:
                block = block / temperature
                block[:, UNWRITTEN] = -inf
            log_p = block.log_softmax(1)
            loss = (smoothing - 1) * log_p.gather(1, target)[:, 0]
            losses.append(loss - smoothing * log_p.mean(1) if smoothing else loss)
            p = log_p.exp_().sub_(smoothing / words)
            out.copy_(p.scatter_(1, target, p.gather(1, target) + (smoothing - 1)))
        ctx.save_for_backward(gradient)
        ctx.temperature = temperature or 1
        return torch.cat(losses)

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, None, None, None]:
        (gradient,) = ctx.saved_tensors
        return gradient * (weights / ctx.temperature).to(gradient.dtype)[:, None], None, None, None


def cross_entropy(
    logits: Tensor, targets: Tensor, smoothing: float, temperature: float | None
) -> Tensor:
    """Each row's. With a `temperature`, of the words that `search` would sample."""
    losses: Tensor = _CrossEntropy.apply(logits, targets, smoothing, temperature)
    return losses
