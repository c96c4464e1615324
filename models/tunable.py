"""An encoder that trains along with its decoder."""

from typing import Any

from torch import Tensor, nn

from raycap.models.basis import Basis
from raycap.models.encoders import ENCODERS, Features, normalise, pool


class TunableEncoder(nn.Module):
    """Pixels to features in a frozen basis. Only the CNN's last stage learns: the earlier ones
    see edges and textures, which captions have little to teach, and cost most of the time."""

    def __init__(self, name: str, cnn: nn.Module, basis: Basis) -> None:
        super().__init__()
        self.name, self.basis = name, basis
        self.cnn: Any = cnn.eval()  # a batch is too small to estimate the batch norms again
        for path, weight in cnn.named_parameters():
            weight.requires_grad_(path.startswith(ENCODERS[name].last_stage))

    def forward(self, pixels: Tensor) -> Features:
        features = pool(self.name, self.cnn, self.cnn.forward_features(normalise(self.cnn, pixels)))
        return self.basis.to(features.grid.device).project(features)
