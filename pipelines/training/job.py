"""What the driver and the workers of one training run share."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import ceil

from raycap.models.bundle import Bundle
from raycap.pipelines import storage
from raycap.pipelines.loading import Piece
from raycap.pipelines.recipes import Recipe, Stage
from raycap.pipelines.training.objectives import Likelihood, Objective, SelfCritical

_FEWEST_STEPS = 25  # in an epoch, where the data allows


@dataclass(frozen=True)
class Epoch:
    number: int
    stage: str
    metrics: dict[str, float]
    samples: list[dict[str, object]]  # some validation captions, with their references


def best_epoch(history: Sequence[Epoch]) -> Epoch:
    """The first of equals. But a score that is still zero is a slow start, not a plateau."""
    best = max(history, key=lambda epoch: epoch.metrics["val_cider"])
    return best if best.metrics["val_cider"] else history[-1]


def kept_epoch(history: Sequence[Epoch]) -> Epoch:
    """The last within a standard error of the best. Among a few hundred images, the very best
    is mostly the luckiest, and has often had too little training."""
    peak = best_epoch(history).metrics["val_cider"]
    return next(
        e
        for e in reversed(history)
        if e.metrics["val_cider"] + e.metrics["val_cider_error"] >= peak
    )


def step_images(recipe: Recipe, images: int) -> int:
    """In full batches, a small data set would get too few steps to learn."""
    return min(recipe.batch_size, max(images // _FEWEST_STEPS, 2))


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    start: Bundle
    train: Sequence[Piece]
    validation: Sequence[Piece]
    folder: str

    @property
    def captions(self) -> list[list[str]]:
        """Each training image's."""
        return [own for piece in self.train for own in piece.captions]

    def steps(self, workers: int) -> int:
        """In an epoch."""
        images = len(self.captions)
        return min(ceil(images / step_images(self.recipe, images)), images // workers)

    def objective(self, stage: Stage) -> Objective:
        if stage.name == "likelihood":
            return Likelihood(self.start, self.recipe.label_smoothing)
        return SelfCritical(self.start, self.captions)

    @property
    def checkpoints(self) -> str:
        return storage.join(self.folder, "checkpoints")

    @property
    def best_weights(self) -> str:
        """Written last: the run is complete if this exists."""
        return storage.join(self.folder, "best.safetensors")

    @property
    def _history(self) -> str:
        return storage.join(self.folder, "history.json")

    def write_history(self, history: list[Epoch]) -> None:
        storage.write(self._history, json.dumps([asdict(epoch) for epoch in history]).encode())

    def read_history(self) -> list[Epoch]:
        if not storage.is_file(self._history):
            return []
        return [Epoch(**fields) for fields in json.loads(storage.read_latest(self._history))]
