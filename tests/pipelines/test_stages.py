"""The stages that run on Ray, sharing one cluster."""

from dataclasses import replace

import pytest
import torch

from raycap.models.backbone import Backbone
from raycap.models.encoders import Encoder
from raycap.models.hardware import Hardware
from raycap.pipelines import cluster
from raycap.pipelines.catalogue import Model
from raycap.pipelines.columns import features_of, pixels_of
from raycap.pipelines.data.manifest import Manifest
from raycap.pipelines.data.prepare import prepare
from raycap.pipelines.features import extract_features
from raycap.pipelines.loading import StoredImages
from raycap.pipelines.recipes import load_recipe
from raycap.pipelines.training.train import train
from support import datasets
from support.parrots import examples, parrot

pytestmark = pytest.mark.usefixtures("home", "ray_cluster")


@pytest.fixture(scope="module")
def ray_cluster():
    with cluster.connect():
        yield


def test_each_image_is_extracted_once_in_a_basis_of_the_training_split(tmp_path):
    names = [f"{n}.png" for n in range(12)]
    folder = datasets.flickr(tmp_path / "data", names, {"train": names[:8], "dev": names[8:]})
    (folder / "Flicker8k_Dataset/11.png").write_bytes(b"broken")
    manifest = prepare(folder)

    first = extract_features(manifest, "resnet50")
    assert (first.extracted, len(first.usable(manifest.examples))) == (12, 11)
    assert extract_features(prepare(folder), "resnet50").extracted == 0

    wanted = manifest.split("train")
    images = StoredImages(*zip(*((e.image, e.digest, e.captions) for e in wanted), strict=True))
    encoder = Encoder("resnet50", Backbone("resnet50").load(), Hardware.detect())
    live, basis = encoder(pixels_of(images.read())).to("cpu", torch.float32), first.store.basis
    assert (basis.vector_mean - live.vector.mean(0)).norm() < 0.02 * basis.vector_mean.norm()
    (piece,) = first.pieces(wanted)
    stored = features_of(piece.read()).grid.float()
    assert (
        torch.cosine_similarity(stored.flatten(1), basis.project(live).grid.flatten(1)).min() > 0.98
    )

    datasets.write_image(folder / "Flicker8k_Dataset/0.png", 999)
    changed = extract_features(prepare(folder), "resnet50")
    assert (changed.extracted, changed.store.folder) == (1, first.store.folder)


def test_recipes_train_side_by_side_stop_early_and_are_not_repeated():
    validation = examples("dog", "cat", "grass")
    images = [example._replace(split="train") for example in examples("dog", "a dog")] + validation
    sizes = ["decoder.hidden=16", "decoder.embedding=16", "decoder.layers=lstm"]
    frozen = ["learning_rate=1e-12", "patience=2", "decoding.max_words=1"]
    recipe = load_recipe("aicrl", [*sizes, *frozen])
    parent = Model("parrot", replace(parrot("dog", images), recipe=recipe.model_dump()))

    recipes = [recipe, recipe.override({"patience": 1})]

    versions = train(Manifest("data", images, []), recipes, parent=parent)

    assert [len(version.bundle().curves) for version in versions] == [3, 2]
    assert train(Manifest("elsewhere", images, []), recipes, parent=parent) == versions
