"""Where tensors live, and the fastest precision that the hardware really has."""

from dataclasses import dataclass
from typing import Self

import torch


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    int8: bool = False  # for a CNN that has been calibrated

    @classmethod
    def detect(cls) -> Self:
        if torch.cuda.is_available():
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            device = torch.device("cuda", torch.cuda.current_device())
            return cls(device, torch.bfloat16 if native else torch.float16)
        # Any CPU accepts bf16, but one that emulates it is slower than in fp32.
        dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
        return cls(torch.device("cpu"), dtype, int8=torch.cpu._is_avx2_supported())

    @property
    def precisions(self) -> str:
        return str(self.dtype).removeprefix("torch.") + " and int8" * self.int8

    def autocast(self) -> torch.autocast:
        """Mixed precision for training. fp16 would need loss scaling, so it trains in fp32."""
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)


CPU_FP32 = Hardware(torch.device("cpu"), torch.float32)
