"""The second stage: every image's features, each computed once."""

import logging
import time
from collections.abc import Sequence

import pyarrow as pa
import torch
from safetensors.torch import load, save

from raycap.models.basis import Basis
from raycap.models.encoders import ENCODERS
from raycap.models.errors import RaycapError
from raycap.pipelines import cluster, settings, storage
from raycap.pipelines.data.manifest import Example, Manifest
from raycap.pipelines.extraction import encode
from raycap.pipelines.feature_store import (
    FeatureSet,
    FeatureStore,
    encoder_folder,
    from_columns,
    to_columns,
)
from raycap.pipelines.progress import progress
from raycap.pipelines.recipes import check_choice

log = logging.getLogger(__name__)

_SAMPLE = 512  # training images that a basis is fitted on: 25,000 regions


def extract_features(manifest: Manifest, encoder: str) -> FeatureSet:
    """For the whole data set, in a basis fitted on its training split."""
    check_choice("encoder", encoder, ENCODERS)
    with settings.exclusive(f"features-{encoder}"):
        if basis := _find_basis(manifest, encoder):
            return ensure_features(manifest.examples, FeatureStore(encoder, basis))
        with cluster.connect():
            sample = manifest.split("train")[:_SAMPLE]
            features = ensure_features(manifest.examples, _fit_basis(sample, encoder))
        return FeatureSet(features.store, features.places, features.extracted + len(sample))


def ensure_features(examples: Sequence[Example], store: FeatureStore) -> FeatureSet:
    """Extract whichever of `examples` the store lacks."""
    places = store.places()
    if missing := [example for example in examples if example.digest not in places]:
        _encode(missing, store.encoder, store)
        places = store.places()
    if bad := [example for example in examples if places[example.digest].error]:
        first = f"{bad[0].image}: {places[bad[0].digest].error}"
        log.warning("Left out %d images that can't be read. The first is %s.", len(bad), first)
    return FeatureSet(store, places, len(missing))


def _encode(examples: Sequence[Example], encoder: str, store: FeatureStore | None) -> pa.Table:
    started, blocks = time.monotonic(), []
    with cluster.connect(), progress(f"{encoder} features", len(examples)) as advance:
        for block in encode(examples, encoder, store):
            blocks.append(block)
            advance(len(block))
    seconds = time.monotonic() - started
    purpose = "" if store else ", to fit its PCA"
    log.info(f"Ran {encoder} on {len(examples):,} images in {seconds:.0f} s{purpose}.")
    return pa.concat_tables(blocks)


def _bases(encoder: str) -> str:
    return storage.join(encoder_folder(encoder), "bases")


def _find_basis(manifest: Manifest, encoder: str) -> Basis | None:
    """A stored basis that still stands for this training split and has seen nothing held out.

    Fitting afresh whenever the data changed would discard every feature for one new image.
    """
    train = {example.digest for example in manifest.split("train")}
    held_out = {example.digest for example in manifest.examples} - train
    for file in sorted(storage.list_files(_bases(encoder)), key=lambda file: file.modified):
        tensors = load(storage.read(file.address))
        fitted_on = {bytes(row).hex() for row in tensors.pop("fitted_on").tolist()}
        full_sample = max(len(fitted_on), min(_SAMPLE, len(train)))
        if 2 * len(fitted_on & train) >= full_sample and not fitted_on & held_out:
            return Basis(**tensors)
    return None


def _fit_basis(sample: Sequence[Example], encoder: str) -> FeatureStore:
    """Gives the new basis's store, which already holds the sample."""
    if not sample:
        raise RaycapError("The data has no training images. Add more images.")
    encoded = _encode(sample, encoder, None).sort_by("digest")
    good = encoded.filter(encoded["error"].is_null())
    if not good:
        raise RaycapError(
            f"No training image can be read. {sample[0].image}: {encoded['error'][0]}."
        )
    store = FeatureStore(encoder, Basis.fit(from_columns(good)))
    reduced = to_columns(store.basis.reduce(from_columns(encoded)))
    store.add(pa.table({"digest": encoded["digest"], "error": encoded["error"], **reduced}))
    digests = [list(bytes.fromhex(example.digest)) for example in sample]
    tensors = store.basis.tensors() | {"fitted_on": torch.tensor(digests, dtype=torch.uint8)}
    address = storage.join(_bases(encoder), f"{store.basis.digest[:16]}.safetensors")
    storage.write(address, save(tensors))
    return store
