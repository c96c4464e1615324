"""A data set's images through the CNN, and into the feature store."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pyarrow as pa

from raycap.models.backbone import Backbone
from raycap.models.hardware import Hardware
from raycap.pipelines import containers
from raycap.pipelines.bases import SAMPLE
from raycap.pipelines.columns import pixels_of, with_features
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.entries import LOADED, Entry
from raycap.pipelines.feature_store import FeatureStore
from raycap.pipelines.stage import process

FindStore = Callable[[], FeatureStore | None]


class Extractor:
    def __init__(self, backbone: Backbone, find_store: FindStore) -> None:
        self.encoder = backbone.encoder(Hardware.detect())
        self.find_store = find_store
        self.store: FeatureStore | None = None

    def __call__(self, images: pa.Table) -> pa.Table:
        features = self.encoder(pixels_of(images))
        self.store = self.store or self.find_store()
        if self.store is None:
            return with_features(images, features)
        self.store.add(images, features)
        return images.select(LOADED.names)


def _in_its_container(example: Example) -> tuple[str, str, int, str]:
    """Those are only quick to read in their own order. Other images keep theirs."""
    container, place = containers.split(example.image)
    return example.split or "", container if place else "", len(place or ""), place or ""


def encode(
    examples: Sequence[Example], backbone: Backbone, find_store: FindStore
) -> Iterator[pa.Table]:
    """Blocks of digest and error, as they finish. The features go to the store; until there is
    one, they come back in the blocks as the CNN gave them."""
    backbone.fetch()
    # The first ones are what a basis waits for.
    ordered = [*examples[:SAMPLE], *sorted(examples[SAMPLE:], key=_in_its_container)]
    entries = [Entry(example.image, example.size, digest=example.digest) for example in ordered]
    start = partial(Extractor, backbone, find_store)
    for _, rows in process(f"{backbone.name} features", entries, start, always_on_ray=True):
        yield rows
