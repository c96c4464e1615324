"""The stored bases of a backbone, each with the images that it was fitted on."""

from collections.abc import Sequence

import pyarrow as pa
import torch
from safetensors.torch import load, save

from raycap.models.basis import Basis
from raycap.models.errors import RaycapError
from raycap.pipelines import storage
from raycap.pipelines.columns import features_of
from raycap.pipelines.data.manifest import Example, Manifest
from raycap.pipelines.feature_store import FeatureStore
from raycap.pipelines.fingerprint import fingerprint

SAMPLE = 512  # training images that a basis is fitted on: 25,000 regions


def _read(address: str) -> tuple[Basis, set[str]]:
    tensors = load(storage.read(address))
    fitted_on = {bytes(row).hex() for row in tensors.pop("fitted_on").tolist()}
    return Basis(**tensors), fitted_on


def find_basis(folder: str, manifest: Manifest) -> Basis | None:
    """A stored basis that still stands for this training split and has seen nothing held out.

    Fitting afresh whenever the data changed would discard every feature for one new image.
    """
    train = {example.digest for example in manifest.split("train")}
    held_out = {example.digest for example in manifest.examples} - train
    files = storage.list_files(storage.join(folder, "bases"))
    for file in sorted(files, key=lambda file: file.modified):
        basis, fitted_on = _read(file.address)
        full_sample = max(len(fitted_on), min(SAMPLE, len(train)))
        if 2 * len(fitted_on & train) >= full_sample and not fitted_on & held_out:
            return basis
    return None


class PendingBasis:
    """A basis that the driver will fit once its sample is encoded, and that actors look out for."""

    def __init__(self, folder: str, train: Sequence[Example]) -> None:
        if not train:
            raise RaycapError("The data has no training images. Add more images.")
        self.folder, self.sample = folder, [example.digest for example in train[:SAMPLE]]
        self.address = storage.join(folder, "bases", f"{fingerprint(self.sample)}.safetensors")

    def store(self) -> FeatureStore | None:
        if not storage.is_file(self.address):
            return None
        return FeatureStore(self.folder, _read(self.address)[0])

    def fit(self, encoded: pa.Table) -> FeatureStore | None:
        """None until `encoded`, which holds features as the CNN gave them, has the whole sample."""
        rows = {digest: row for row, digest in enumerate(encoded["digest"].to_pylist())}
        if not rows.keys() >= set(self.sample):
            return None
        sample = encoded.take([rows[digest] for digest in self.sample])
        if not (good := sample.filter(sample["error"].is_null())):
            raise RaycapError(f"No training image can be read: {sample['error'][0]}.")
        basis = Basis.fit(features_of(good))
        fitted_on = torch.tensor([list(bytes.fromhex(d)) for d in self.sample], dtype=torch.uint8)
        storage.write(self.address, save(basis.tensors() | {"fitted_on": fitted_on}))
        return FeatureStore(self.folder, basis)
