"""Which CNN a model looks through: an encoder, with the hub's weights or its own."""

import hashlib
import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

import torch
from safetensors.torch import load, load_file, save
from torch import nn

from raycap.models.encoders import ENCODERS, Encoder, random_cnn
from raycap.models.hardware import Hardware
from raycap.models.images import PREPROCESSING
from raycap.models.int8 import Statistics

_CALIBRATIONS = Path(__file__).parent / "calibrations"
_encoders: WeakValueDictionary[object, Encoder] = WeakValueDictionary()


@dataclass(frozen=True)
class Backbone:
    name: str
    trained: bytes | None = field(default=None, repr=False)  # its own weights, as safetensors
    copy: Path | None = None  # of the hub's weights, in an exported bundle

    @cached_property
    def identity(self) -> dict[str, str]:
        """All that an image's features depend on, before the basis."""
        hub = ENCODERS[self.name].weights
        return {
            "name": self.name,
            "hub_id": hub.hub_id,
            "sha256": hashlib.sha256(self.trained).hexdigest() if self.trained else hub.sha256,
            "preprocessing": PREPROCESSING,
        }

    def fetch(self) -> None:
        """Download now whatever `load` will need: once, and where a failure is one clear line."""
        if not self.trained:
            ENCODERS[self.name].weights.fetch(self.copy)

    def load(self) -> nn.Module:
        """The network as timm defines it."""
        hub = ENCODERS[self.name].weights
        weights = load(self.trained) if self.trained else load_file(hub.checked(self.copy))
        with torch.device("meta"):  # skips a random initialisation that would take seconds
            cnn = random_cnn(self.name)
        cnn.load_state_dict(weights, assign=True)
        return cnn

    @property
    def calibration_file(self) -> Path:
        return _CALIBRATIONS / f"{self.identity['sha256'][:16]}.safetensors"

    def calibration(self) -> Statistics | None:
        """What int8 needs to know of these very weights. Without it, they run in floats."""
        return load_file(self.calibration_file) if self.calibration_file.exists() else None

    def encoder(self, hardware: Hardware) -> Encoder:
        """Models with the same CNN share it: a served one, its successor, and their index's."""
        key = *self.identity.values(), hardware
        if (encoder := _encoders.get(key)) is None:
            encoder = _encoders[key] = Encoder(self.name, self.load(), hardware, self.calibration())
        return encoder

    def save(self, path: Path) -> None:
        if self.trained:
            path.write_bytes(self.trained)
        else:
            shutil.copyfile(ENCODERS[self.name].weights.checked(self.copy), path)

    def retrained(self, cnn: nn.Module) -> "Backbone":
        weights = {key: tensor.cpu().contiguous() for key, tensor in cnn.state_dict().items()}
        return Backbone(self.name, save(weights))
