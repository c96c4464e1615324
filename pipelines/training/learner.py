"""The training step, in plain PyTorch. Inside a process group it is data-parallel."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import torch
from torch import nn

from raycap.models.hardware import Hardware
from raycap.pipelines.recipes import Stage
from raycap.pipelines.training.network import Network
from raycap.pipelines.training.objectives import Objective
from raycap.pipelines.training.sums import add_up

_WARM_UP = 0.05  # of a stage's steps
_MAX_GRADIENT_NORM = 1.0
_RECENCY = 9  # the average spans about the last ninth of the steps so far


class Learner:
    """Takes a network through one stage of a recipe."""

    def __init__(
        self, network: Network, objective: Objective, stage: Stage, steps: int, hardware: Hardware
    ) -> None:
        self.network, self.objective = network.to(hardware.device), objective
        self.hardware, self.done, self.steps = hardware, 0, steps
        groups = [
            {
                "params": list(network.decoder.parameters()),
                "peak": stage.learning_rate,
                # Adam's own decay is a true L2 penalty: it adds the gradient of l2 · ‖θ‖².
                "weight_decay": 2 * stage.l2,
            }
        ]
        if network.encoder is not None:
            weights = [weight for weight in network.encoder.parameters() if weight.requires_grad]
            groups.append({"params": weights, "peak": stage.encoder_learning_rate})
        self.optimizer = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)
        self.average = {name: w.detach().clone() for name, w in network.learning().items()}

    @property
    def schedule(self) -> float:
        """The share of the peak learning rate: a short rise, then a straight fall towards zero."""
        done = (self.done + 1) / (self.steps + 1)
        return max(0, min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)))

    def backward(self, batch: pa.Table) -> float:
        """Set the gradients of the loss per token over all workers' batches. Gives the measure."""
        self.optimizer.zero_grad()
        with self.hardware.autocast():
            tally = self.objective(self.network.features(batch), batch["captions"].to_pylist())
        tally.loss.backward()
        totals = torch.stack(tally).detach()
        gradients = [w.grad for w in self.network.learning().values() if w.grad is not None]
        add_up([totals, *gradients])  # the step's one wait for the others
        _, tokens, measure, measured = totals
        # A mean of workers' own means would overweight whichever has the shortest captions.
        torch._foreach_div_(gradients, tokens)
        return float(measure / measured)

    def step(self, batch: pa.Table) -> float:
        measure = self.backward(batch)
        for group in self.optimizer.param_groups:
            nn.utils.clip_grad_norm_(group["params"], _MAX_GRADIENT_NORM, foreach=True)
            group["lr"] = group["peak"] * self.schedule
        self.optimizer.step()
        self.done += 1
        for name, weight in self.network.learning().items():
            self.average[name].lerp_(weight.detach(), _RECENCY / (self.done + _RECENCY))
        return measure

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The network has its recent average weights inside the block. They are free of the last
        steps' noise, so epochs can be compared while the learning rate is still high."""
        latest = self.network.snapshot()
        self.network.restore(self.average)
        yield
        self.network.restore(latest)

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self.network.snapshot(),
            "optimizer": self.optimizer.state_dict(),
            "average": self.average,
            "done": self.done,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.restore(state["network"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.average = {name: w.to(self.hardware.device) for name, w in state["average"].items()}
        self.done = state["done"]
