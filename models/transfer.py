"""Gets a GPU's next input ready while it computes, in a stream of its own."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

_turn = threading.Lock()


@contextmanager
def aside(device: torch.device) -> Iterator[None]:
    """Work in the block runs beside the current stream's. Its result must be `taken_over`."""
    if device.type == "cuda":
        with _turn, torch.cuda.stream(_side_stream(device)):
            yield
    else:
        yield


def taken_over(result: Tensor) -> Tensor:
    if result.is_cuda:
        computing = torch.cuda.current_stream(result.device)
        computing.wait_stream(_side_stream(result.device))
        result.record_stream(computing)  # or the next result could be given its memory too soon
    return result


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Always the same one, since each stream keeps the memory that it has freed."""
    return torch.cuda.Stream(device)


def overlapped(batches: Sequence[Tensor], device: torch.device) -> Iterator[Tensor]:
    """Each batch on `device`. Neither a copy nor a kernel makes the host wait, so the next batch
    is on its way while the GPU is still busy with this one."""
    if batches[0].device == device:
        yield from batches
        return
    for batch in batches:
        with aside(device):
            there = batch.pin_memory().to(device, non_blocking=True)
        yield taken_over(there)
