"""3×3 convolution in a quarter of the multiplications, for CPUs that only have fp32.

This is F(4×4, 3×3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks":
a 4×4 tile of output is  Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A  for a 6×6 tile d of input and a filter g.
Each two-sided product is one matrix product with a Kronecker square, so BLAS does all the work.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_BT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_G_TIMES_24 = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_AT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]

# Tiles transformed at a time: enough to keep BLAS efficient, few enough to stay in cache.
_TILES = 200


def _kronecker_square(rows: list[list[int]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32)
    return torch.kron(matrix, matrix)


class WinogradConv(nn.Module):
    """Stands in for a `Conv2d` that it `suits`, at inference."""

    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        shape = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
        # With few channels the transforms cost more than the multiplications that they save.
        return shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and conv.in_channels >= 64

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        g = conv.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
        filters = _kronecker_square(_G_TIMES_24) / 24**2 @ g
        self.filters = filters.view(36, conv.in_channels, conv.out_channels)
        self.bias = torch.zeros(conv.out_channels) if conv.bias is None else conv.bias.detach()
        self.into, self.back = _kronecker_square(_BT), _kronecker_square(_AT)

    def forward(self, x: Tensor) -> Tensor:
        images, _, height, width = x.shape
        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4)  # [images, down, across, in, 6, 6]
        _, down, across = tiles.shape[:3]
        y = x.new_empty(images, down, 4, across, 4, len(self.bias))

        rows = max(1, _TILES // across)
        group = max(1, rows // down)
        for some_tiles, some_y in zip(tiles.split(group), y.split(group), strict=True):
            for d, out in zip(some_tiles.split(rows, 1), some_y.split(rows, 1), strict=True):
                self._convolve(d.permute(4, 5, 0, 1, 2, 3), out.permute(2, 4, 0, 1, 3, 5))
        return y.view(images, down * 4, across * 4, -1)[:, :height, :width].permute(0, 3, 1, 2)

    def _convolve(self, d: Tensor, out: Tensor) -> None:
        """d: [6, 6, *tiles, in] → out: [4, 4, *tiles, out]."""
        transformed = (self.into @ d.reshape(36, -1)).view(36, -1, d.shape[-1])
        products = torch.bmm(transformed, self.filters)
        torch.add((self.back @ products.view(36, -1)).view(out.shape), self.bias, out=out)
