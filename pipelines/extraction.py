"""Ray Data streams images from storage through a pool of CNN actors."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import ray.data
import torch

from raycap.models.encoders import Encoder, fetch_weights, load_cnn
from raycap.models.hardware import Hardware
from raycap.models.images import SIDE
from raycap.pipelines import cluster
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.feature_store import FeatureStore, to_columns
from raycap.pipelines.loading import decode_images, read_images

# Images in a task, and so in a stored part: seconds of work, which is all that a crash loses.
_CPU_BLOCK, _GPU_BLOCK = 32, 512
_BLOCK_BYTES = 256 * 2**20


class Extractor:
    def __init__(self, encoder: str, store: FeatureStore | None) -> None:
        self.encoder = Encoder(encoder, load_cnn(encoder), Hardware.detect())
        self.store = store
        self.basis = store.basis.to(self.encoder.hardware.device) if store else None

    def __call__(self, batch: pa.Table) -> pa.Table:
        if "pixels" not in batch.column_names:
            batch = decode_images(batch)
        pixels = torch.frombuffer(bytearray().join(batch["pixels"].to_pylist()), dtype=torch.uint8)
        features = self.encoder(pixels.view(-1, SIDE, SIDE, 3))
        columns = to_columns(self.basis.reduce(features) if self.basis else features)
        encoded = pa.table({"digest": batch["digest"], "error": batch["error"], **columns})
        if self.store is None:
            return encoded
        self.store.add(encoded)
        return encoded.select(["digest", "error"])


def encode(
    examples: Sequence[Example], encoder: str, store: FeatureStore | None = None
) -> Iterator[pa.Table]:
    """Blocks of digest and error as they finish. The features go to `store`, reduced by its
    basis; without one they come back in the blocks as the CNN gave them."""
    fetch_weights(encoder)  # once, rather than in every actor
    gpus = cluster.gpus()
    blocks = list(_blocks(examples, _GPU_BLOCK if gpus else _CPU_BLOCK))
    data = ray.data.from_arrow(blocks).map_batches(
        read_images, batch_size=None, batch_format="pyarrow", num_cpus=0.25
    )
    if gpus:  # a GPU outruns one core's decoding, so that becomes a stage which scales by itself
        data = data.map_batches(decode_images, batch_size=None, batch_format="pyarrow")
    actors = min(gpus or sum(cluster.node_cpus()), len(blocks))
    data = data.map_batches(
        Extractor,
        fn_constructor_args=(encoder, store),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=2),
        # A CPU actor keeps a core busy, but if it reserved all of it the reads would never run.
        num_cpus=0 if gpus else 0.5,
        num_gpus=1 if gpus else 0,
        runtime_env={"env_vars": cluster.KEEP_MEMORY},
    )
    yield from data.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)


def _blocks(examples: Sequence[Example], most: int) -> Iterator[pa.Table]:
    block: list[dict[str, str]] = []
    size = 0
    for number, example in enumerate(examples, 1):
        block.append({"image": example.image, "digest": example.digest})
        size += example.size
        if len(block) == most or size > _BLOCK_BYTES or number == len(examples):
            yield pa.Table.from_pylist(block)
            block, size = [], 0
