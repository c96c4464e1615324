"""Dropout that draws four masks from each random number."""

import torch
from torch import Tensor, nn


class Dropout(nn.Module):
    """On a CPU, `nn.Dropout` spends a tenth of a training step drawing its numbers one by one."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.p:
            return x
        bits = torch.empty(x.numel() // 4 + 1, dtype=torch.int64, device=x.device)
        draws = bits.random_(-(2**63), None).view(torch.int16)[: x.numel()].view(x.shape)
        keep = draws >= int(self.p * 2**16) - 2**15
        return x * keep.to(x.dtype).div_(1 - self.p)
