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
    columns = {name: column_of(part.to(STORED)) for name, part in features._asdict().items()}
    return pa.table({"digest": table["digest"], "error": table["error"], **columns})


def features_of(table: pa.Table, regions: int = REGIONS) -> Features:
    grid, vector = (tensor_of(table[name], STORED) for name in Features._fields)
    return Features(grid.unflatten(1, (regions, -1)), vector)


def pixels_of(table: pa.Table) -> Tensor:
    return tensor_of(table["pixels"], torch.uint8).view(-1, SIDE, SIDE, 3)


def embedding_column(embeddings: Tensor) -> pa.Array:
    """As numbers to compute with. Parquet's readers mishandle nulls among lists of fixed size."""
    return pa.array(list(embeddings.numpy()), pa.list_(pa.float32()))


def column_of(tensor: Tensor) -> pa.Array:
    return pa.array([row.tobytes() for row in tensor.cpu().numpy()], pa.binary())


def tensor_of(column: pa.ChunkedArray, dtype: torch.dtype) -> Tensor:
    data = bytearray().join(value.as_buffer() for value in column)
    return torch.frombuffer(data, dtype=dtype).view(len(column), -1)
