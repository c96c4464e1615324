"""Tensors as Arrow columns of raw bytes, which Parquet and Ray copy whole.

They would encode a column of lists number by number.
"""

import pyarrow as pa
import torch
from torch import Tensor

from raycap.models.basis import STORED
from raycap.models.encoders import REGIONS, Features
from raycap.models.images import SIDE


def with_features(table: pa.Table, features: Features) -> pa.Table:
    """`table`'s digest and error, beside these features."""
    columns = {
        name: pa.array([row.tobytes() for row in tensor.to("cpu", STORED).numpy()], pa.binary())
        for name, tensor in features._asdict().items()
    }
    return pa.table({"digest": table["digest"], "error": table["error"], **columns})


def features_of(table: pa.Table) -> Features:
    grid, vector = (_tensor(table[name], STORED) for name in Features._fields)
    return Features(grid.unflatten(1, (REGIONS, -1)), vector)


def pixels_of(table: pa.Table) -> Tensor:
    return _tensor(table["pixels"], torch.uint8).view(-1, SIDE, SIDE, 3)


def _tensor(column: pa.ChunkedArray, dtype: torch.dtype) -> Tensor:
    data = bytearray().join(value.as_buffer() for value in column)
    return torch.frombuffer(data, dtype=dtype).view(len(column), -1)
