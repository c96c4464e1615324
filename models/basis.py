"""The PCA that shrinks features for storage, and puts them on the scale that decoders expect."""

import hashlib
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from raycap.models.encoders import Features

COMPONENTS = 256
STORED = torch.float16


def main_axes(covariance: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Their variances, largest first, and their directions as columns."""
    # Images that are much alike leave most variances at zero, where fp32 fails to converge.
    variances, directions = torch.linalg.eigh(covariance.double())
    return variances.flip(0)[:count].float(), directions.flip(1)[:, :count].float()


@dataclass(frozen=True)
class Basis:
    grid_mean: Tensor  # [channels]
    components: Tensor  # [channels, COMPONENTS]
    vector_mean: Tensor  # [size]
    vector_scale: Tensor  # []

    @classmethod
    def fit(cls, features: Features) -> Self:
        """Both outputs are centred, and their variances average one."""
        regions, vectors = features.grid.flatten(0, 1).float(), features.vector.float()
        variances, directions = main_axes(regions.T.cov(), COMPONENTS)
        components = (directions * variances.mean().clamp(min=1e-12).rsqrt()).contiguous()
        vector_scale = vectors.var(0, correction=0).mean().clamp(min=1e-12).rsqrt()
        return cls(regions.mean(0), components, vectors.mean(0), vector_scale)

    def project(self, features: Features) -> Features:
        grid = (features.grid.float() - self.grid_mean) @ self.components
        return Features(grid, (features.vector.float() - self.vector_mean) * self.vector_scale)

    def reduce(self, features: Features) -> Features:
        """Rounded as for storage, so that a decoder sees the same numbers live as in training."""
        return self.project(features).to(features.grid.device, STORED)

    def to(self, device: torch.device) -> "Basis":
        return Basis(**{name: tensor.to(device) for name, tensor in self.tensors().items()})

    def tensors(self) -> dict[str, Tensor]:
        return dict(vars(self))

    @property
    def digest(self) -> str:
        content = b"".join(tensor.cpu().numpy().tobytes() for tensor in self.tensors().values())
        return hashlib.sha256(content).hexdigest()
