"""The training step, in plain PyTorch. Inside a process group it is data-parallel."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from raycap.models.decoder import Decoder
from raycap.models.encoders import Features
from raycap.models.hardware import Hardware
from raycap.models.likelihood import caption_losses
from raycap.models.vocabulary import PAD, Vocabulary
from raycap.pipelines.recipes import Recipe

_WARM_UP = 0.05  # of all steps
_MAX_GRADIENT_NORM = 1.0


class _Loss(nn.Module):
    """DistributedDataParallel only sees work done inside one `forward`."""

    def __init__(self, decoder: Decoder, label_smoothing: float) -> None:
        super().__init__()
        self.decoder, self.label_smoothing = decoder, label_smoothing

    def forward(self, features: Features, tokens: Tensor) -> Tensor:
        return caption_losses(self.decoder, features, tokens, self.label_smoothing).sum()


class Learner:
    def __init__(
        self,
        decoder: Decoder,
        vocabulary: Vocabulary,
        recipe: Recipe,
        total_steps: int,
        hardware: Hardware,
    ) -> None:
        self.decoder = decoder.to(hardware.device)
        self.vocabulary, self.recipe, self.hardware = vocabulary, recipe, hardware
        self.steps, self.total_steps = 0, total_steps
        self.workers = dist.get_world_size() if dist.is_initialized() else 1
        self.loss: nn.Module = _Loss(decoder, recipe.label_smoothing)
        if self.workers > 1:
            self.loss = DistributedDataParallel(self.loss, gradient_as_bucket_view=True)
        # Adam's weight decay is a true L2 penalty: it adds the gradient of l2 · ‖θ‖².
        self.optimizer = torch.optim.Adam(
            decoder.parameters(), betas=(0.9, 0.98), weight_decay=2 * recipe.l2, fused=True
        )

    @property
    def learning_rate(self) -> float:
        """A short rise, then a straight fall towards zero."""
        done = (self.steps + 1) / (self.total_steps + 1)
        return self.recipe.learning_rate * max(0, min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)))

    def backward(self, features: Features, captions: Sequence[Sequence[str]]) -> float:
        """Set the gradients of the mean loss per token over all workers' batches, and return it."""
        tokens = self.vocabulary.encode_batch(captions).to(self.hardware.device)
        features = features.to(self.hardware.device, torch.float32)
        self.optimizer.zero_grad()
        with self.hardware.autocast():
            loss = self.loss.train()(features, tokens)
        totals = torch.stack([loss.detach(), (tokens != PAD).sum()])
        if self.workers > 1:
            dist.all_reduce(totals)
        # Workers' gradients are averaged, and a mean of their own means would overweight the
        # tokens of whichever has the shortest captions.
        (loss * self.workers / totals[1]).backward()
        return float(totals[0] / totals[1])

    def step(self, features: Features, captions: Sequence[Sequence[str]]) -> float:
        loss = self.backward(features, captions)
        nn.utils.clip_grad_norm_(self.decoder.parameters(), _MAX_GRADIENT_NORM, foreach=True)
        self.optimizer.param_groups[0]["lr"] = self.learning_rate
        self.optimizer.step()
        self.steps += 1
        return loss

    def state_dict(self) -> dict[str, Any]:
        return {
            "decoder": self.decoder.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "steps": self.steps,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.decoder.load_state_dict(state["decoder"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.steps = state["steps"]
