"""What the driver and the workers of one training run share."""

import json
from dataclasses import asdict, dataclass

from raycap.models.bundle import Bundle
from raycap.pipelines import storage
from raycap.pipelines.feature_store import Slice
from raycap.pipelines.recipes import Recipe


@dataclass(frozen=True)
class Epoch:
    number: int
    metrics: dict[str, float]
    samples: list[dict[str, object]]  # some validation captions, with their references


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    untrained: Bundle
    train: list[Slice]
    validation: list[Slice]
    folder: str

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
        return [Epoch(**fields) for fields in json.loads(storage.read(self._history))]
