"""Models that say one word of every image, so that their scores are known."""

import uuid

import pyarrow as pa

from raycap.models.encoders import Features
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.feature_store import FeatureStore, backbone_folder
from support import tiny


def examples(*captions, image=""):
    return [Example(str(image), uuid.uuid4().hex, 0, 0, "val", [text]) for text in captions]


def parrot(word, images):
    """With features of `images` already in its store, so that no CNN has to run."""
    bundle = tiny.bundle().decoded_with(max_words=1)
    bundle.decoder.W_d.bias.data[bundle.vocabulary.encode(word)[0]] = 50
    grid, vector = tiny.features(len(images))
    errors = pa.nulls(len(images), pa.string())
    FeatureStore(backbone_folder(bundle.backbone), bundle.basis).add(
        pa.table({"digest": [image.digest for image in images], "error": errors}),
        Features(grid[..., : tiny.VECTOR], vector),
    )
    return bundle
