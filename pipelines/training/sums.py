"""Tensors added up over the workers of a process group."""

from collections.abc import Sequence
from functools import cache

import torch
import torch.distributed as dist
from torch import Tensor

_folder: str | None = None


def share_memory_in(folder: str) -> None:
    """For workers on one machine. Gloo's sockets would cost them time on the cores that train."""
    global _folder
    _folder = folder


def add_up(tensors: Sequence[Tensor]) -> None:
    """In place. DistributedDataParallel would overlap this with the backward pass, but a
    recurrent network's gradients are only complete at its end."""
    if not dist.is_initialized() or dist.get_world_size() == 1:
        return
    if _folder and tensors[0].is_cpu:
        _add_up_in_memory(tensors, _folder)
    else:
        for pending in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
            pending.wait()


def _add_up_in_memory(tensors: Sequence[Tensor], folder: str) -> None:
    """Each worker writes a row, then adds its own columns of all the rows into the last."""
    rank, workers, sizes = dist.get_rank(), dist.get_world_size(), [t.numel() for t in tensors]
    table = _table(folder, workers + 1, sum(sizes))
    torch.cat([tensor.flatten() for tensor in tensors], out=table[rank])
    dist.barrier()
    first, second, *others, total = table.tensor_split(workers, dim=1)[rank]
    torch.add(first, second, out=total)
    for other in others:
        total += other
    dist.barrier()
    for tensor, part in zip(tensors, table[-1].split(sizes), strict=True):
        tensor.copy_(part.view_as(tensor))


@cache
def _table(folder: str, rows: int, columns: int) -> Tensor:
    file = f"{folder}/sums-{columns}"
    return torch.from_file(file, shared=True, size=rows * columns).view(rows, columns)
