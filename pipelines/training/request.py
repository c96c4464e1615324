"""A recipe to train on a data set: checked, named, and turned into a job."""

from collections.abc import Sequence

from raycap.models.errors import RaycapError
from raycap.pipelines import settings
from raycap.pipelines.catalogue import Model
from raycap.pipelines.data.manifest import Example, Manifest, data_fingerprint
from raycap.pipelines.evaluation.evaluate import unseen_by, validation_images
from raycap.pipelines.evaluation.metrics import FEWEST_IMAGES
from raycap.pipelines.features import ensure_features, extract_features
from raycap.pipelines.fingerprint import fingerprint
from raycap.pipelines.loading import StoredImages
from raycap.pipelines.recipes import Recipe
from raycap.pipelines.training.job import Job
from raycap.pipelines.training.start import check_fits, starting_bundle, vocabulary_for

FORMAT = 1  # of a run's folder
_IMAGES_IN_A_PIECE = 8


class Request:
    """Whatever can be refused is refused here, before the slow stages."""

    def __init__(self, manifest: Manifest, recipe: Recipe, parent: Model | None) -> None:
        self.manifest, self.recipe, self.parent = manifest, recipe, parent
        self.examples, self.validation = manifest.split("train"), validation_images(manifest)
        self._inherited = parent.bundle if parent else None
        if self._inherited:
            check_fits(recipe, self._inherited)
            self.validation = unseen_by([self._inherited], self.validation)
        _check_enough(self.examples, self.validation)
        vocabulary_for(recipe, self.examples, self._inherited)
        self.data = data_fingerprint([*self.examples, *self.validation])
        self.key = fingerprint(FORMAT, recipe.model_dump(), self.data, parent and parent.digest)

    def job(self) -> Job:
        # Also for a CNN that will learn: this fits the basis, and finds the unreadable images.
        if parent := self._inherited:
            wanted = [*self.examples, *self.validation]
            features = ensure_features(wanted, parent.backbone, parent.basis)
        else:
            features = extract_features(self.manifest, self.recipe.encoder)
        examples, validation = features.usable(self.examples), features.usable(self.validation)
        _check_enough(examples, validation)
        basis = features.store.basis
        pieces = _images if self.recipe.trains_encoder else features.pieces
        # Checkpoints are only good for the basis that they were trained in.
        folder = settings.stored("runs", f"{self.key}-{basis.digest[:8]}")
        start = starting_bundle(self.recipe, basis, examples, parent)
        return Job(self.recipe, start, pieces(examples), pieces(validation), folder)


def _check_enough(examples: Sequence[Example], validation: Sequence[Example]) -> None:
    if not examples or len(validation) < FEWEST_IMAGES:
        raise RaycapError(
            f"Training needs a training image and {FEWEST_IMAGES} unseen validation images, and "
            f"the data has {len(examples)} and {len(validation)}. Add images."
        )


def _images(examples: Sequence[Example]) -> list[StoredImages]:
    starts = range(0, len(examples), _IMAGES_IN_A_PIECE)
    return [
        StoredImages([e.image for e in own], [e.digest for e in own], [e.captions for e in own])
        for own in (examples[start : start + _IMAGES_IN_A_PIECE] for start in starts)
    ]
