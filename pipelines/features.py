"""The second stage: every image's features, each computed once."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from raycap.models.backbone import Backbone
from raycap.models.basis import Basis
from raycap.models.encoders import ENCODERS
from raycap.pipelines import patience, settings
from raycap.pipelines.bases import PendingBasis, find_basis
from raycap.pipelines.columns import features_of
from raycap.pipelines.data.annotations import SPLITS
from raycap.pipelines.data.manifest import Example, Manifest
from raycap.pipelines.extraction import FindStore, encode
from raycap.pipelines.feature_store import FeatureSet, FeatureStore, backbone_folder
from raycap.pipelines.recipes import check_choice

log = logging.getLogger(__name__)


def extract_features(manifest: Manifest, encoder: str) -> FeatureSet:
    """For the whole data set, in a basis fitted on its training split."""
    check_choice("encoder", encoder, ENCODERS)
    backbone = Backbone(encoder)
    folder = backbone_folder(backbone)
    # Split by split, so that reading one back touches no other's parts.
    examples = [example for split in SPLITS for example in manifest.split(split)]
    with settings.exclusive(f"features-{encoder}"):
        if basis := find_basis(folder, manifest):
            return ensure_features(examples, backbone, basis)
        basis = _encode_and_fit(examples, backbone, PendingBasis(folder, manifest.split("train")))
        return replace(ensure_features(examples, backbone, basis), extracted=len(examples))


def ensure_features(examples: Sequence[Example], backbone: Backbone, basis: Basis) -> FeatureSet:
    """Extract whichever of `examples` are not yet stored in this basis."""
    store = FeatureStore(backbone_folder(backbone), basis)
    places = store.places()
    if missing := [example for example in examples if example.digest not in places]:
        for _ in _encode(missing, backbone, lambda: store):
            pass
        places = store.places()
    if bad := [example for example in examples if places[example.digest].error]:
        first = f"{bad[0].image}: {places[bad[0].digest].error}"
        log.warning("Left out %d images that can't be read. The first is %s.", len(bad), first)
    return FeatureSet(store, places, len(missing))


def _encode_and_fit(
    examples: Sequence[Example], backbone: Backbone, pending: PendingBasis
) -> Basis:
    """In one pass, so that the actors start once and never wait for the basis. Until it exists
    they hand their features to us, and we store those."""
    store, waiting = None, []
    for block in _encode(examples, backbone, pending.store):
        if "grid" in block.column_names:
            waiting.append(block)
            store = store or pending.fit(pa.concat_tables(waiting))
        store = store or pending.store()  # another machine may have fitted it
        while store and waiting:
            store.add(waiting[-1], features_of(waiting.pop()))
    assert store is not None  # the sample is among the examples
    return store.basis


def _encode(
    examples: Sequence[Example], backbone: Backbone, find_store: FindStore
) -> Iterator[pa.Table]:
    started = time.monotonic()
    with patience.waiting(patience.allowed()):
        yield from encode(examples, backbone, find_store)
    log.info(
        f"Ran {backbone.name} on {len(examples):,} images in {time.monotonic() - started:.0f} s."
    )
