"""Copies to a GPU while it computes."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor


def overlapped(batches: Sequence[Tensor], device: torch.device) -> Iterator[Tensor]:
    """Each batch on `device`. Neither a copy nor a kernel makes the host wait, so the next batch
    is on its way, in a stream of its own, while the GPU is still busy with this one."""
    if batches[0].device == device:
        yield from batches
        return
    computing, copying = torch.cuda.current_stream(device), torch.cuda.Stream(device)
    for batch in batches:
        with torch.cuda.stream(copying):
            there = batch.pin_memory().to(device, non_blocking=True)
        computing.wait_stream(copying)
        there.record_stream(computing)  # or the next copy could be given its memory too soon
        yield there
