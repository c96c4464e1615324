"""Ray Data streams images from storage through a pool of CNN actors."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil

import pyarrow as pa
import ray.data

from raycap.models.backbone import Backbone
from raycap.models.encoders import Encoder
from raycap.models.hardware import Hardware
from raycap.pipelines import cluster
from raycap.pipelines.columns import pixels_of, with_features
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.feature_store import FeatureStore
from raycap.pipelines.loading import decode_images, read_images
from raycap.pipelines.pool import pool_size, through_pool

FindStore = Callable[[], FeatureStore | None]

# Images in a task, and so in a stored part: seconds of work, which is all that a crash loses.
_CPU_BLOCK, _GPU_BLOCK = 64, 512
_BLOCK_BYTES = 256 * 2**20
_ACTORS_PER_READER = 4  # each reader is a process to start, and reads 8 images at a time


class Extractor:
    def __init__(self, backbone: Backbone, find_store: FindStore) -> None:
        self.encoder = Encoder(backbone.name, backbone.load(), Hardware.detect())
        self.find_store = find_store
        self.store: FeatureStore | None = None

    def __call__(self, batch: pa.Table) -> pa.Table:
        if "pixels" not in batch.column_names:
            batch = decode_images(batch)
        features = self.encoder(pixels_of(batch))
        self.store = self.store or self.find_store()
        if self.store is None:
            return with_features(batch, features)
        self.store.add(batch, features)
        return batch.select(["digest", "error"])


def encode(
    examples: Sequence[Example], backbone: Backbone, find_store: FindStore
) -> Iterator[pa.Table]:
    """Blocks of digest and error, as they finish. The features go to the store; until there is
    one, they come back in the blocks as the CNN gave them."""
    backbone.fetch()
    gpus = cluster.gpus()
    blocks = list(_blocks(examples, _GPU_BLOCK if gpus else _CPU_BLOCK))
    actors = pool_size(len(blocks))
    readers = None if gpus else ray.data.TaskPoolStrategy(ceil(actors / _ACTORS_PER_READER))
    data = ray.data.from_arrow(blocks).map_batches(
        read_images, batch_size=None, batch_format="pyarrow", num_cpus=0.25, compute=readers
    )
    if gpus:  # a GPU outruns one core's decoding, so that becomes a stage which scales by itself
        data = data.map_batches(decode_images, batch_size=None, batch_format="pyarrow")
    yield from through_pool(data, actors, Extractor, backbone, find_store)


def _blocks(examples: Sequence[Example], most: int) -> Iterator[pa.Table]:
    block: list[dict[str, str]] = []
    size = 0
    for number, example in enumerate(examples, 1):
        block.append({"image": example.image, "digest": example.digest})
        size += example.size
        if len(block) == most or size > _BLOCK_BYTES or number == len(examples):
            yield pa.Table.from_pylist(block)
            block, size = [], 0
