"""What learns: a bundle's decoder, and the last stage of its CNN if the recipe says so."""

from dataclasses import replace

import pyarrow as pa
import torch
from torch import Tensor, nn

from raycap.models.bundle import Bundle
from raycap.models.encoders import Features
from raycap.models.tunable import TunableEncoder
from raycap.pipelines.columns import features_of, pixels_of


class Network(nn.Module):
    def __init__(self, bundle: Bundle, train_encoder: bool = False) -> None:
        super().__init__()
        self.bundle, self.decoder, backbone = bundle, bundle.decoder, bundle.backbone
        self.encoder = (
            TunableEncoder(backbone.name, backbone.load(), bundle.basis) if train_encoder else None
        )

    def features(self, batch: pa.Table) -> Features:
        device = self.decoder.W_d.weight.device
        if self.encoder is None:
            return features_of(batch).to(device, torch.float32)
        features: Features = self.encoder(pixels_of(batch).to(device))
        return features

    def learning(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of whatever training changes."""
        weights = self.learning().items()
        return {name: weight.detach().to("cpu", copy=True) for name, weight in weights}

    def restore(self, snapshot: dict[str, Tensor]) -> None:
        for name, weight in self.learning().items():
            weight.detach().copy_(snapshot[name])

    def bundled(self) -> Bundle:
        self.eval()
        if self.encoder is None:
            return self.bundle
        return replace(self.bundle, backbone=self.bundle.backbone.retrained(self.encoder.cnn))
