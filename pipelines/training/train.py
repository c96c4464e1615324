"""The third stage: from a manifest to a registered model."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from safetensors.torch import load

from raycap.models.bundle import Bundle
from raycap.models.errors import RaycapError
from raycap.pipelines import cluster, registry, settings, storage
from raycap.pipelines.catalogue import Model
from raycap.pipelines.champion import challenge
from raycap.pipelines.data.manifest import Example, Manifest, data_fingerprint
from raycap.pipelines.evaluation.evaluate import unseen_by, validation_images
from raycap.pipelines.evaluation.metrics import FEWEST_IMAGES
from raycap.pipelines.features import ensure_features, extract_features
from raycap.pipelines.fingerprint import fingerprint
from raycap.pipelines.loading import StoredImages
from raycap.pipelines.recipes import Recipe
from raycap.pipelines.tracking import Run
from raycap.pipelines.training.fit import fit, plan_workers
from raycap.pipelines.training.job import Epoch, Job, best_epoch
from raycap.pipelines.training.network import Network
from raycap.pipelines.training.start import check_fits, starting_bundle, vocabulary_for

log = logging.getLogger(__name__)

FORMAT = 1  # of a run's folder
_IMAGES_IN_A_PIECE = 8


def train(
    manifest: Manifest,
    recipe: Recipe,
    model_name: str = settings.MODEL_NAME,
    workers: int | None = None,
    parent: Model | None = None,
) -> registry.Version:
    """Train, or continue `parent`; then register, and challenge the champion. Finished work is
    found again, not redone."""
    # Whatever can be refused is refused before the slow stages.
    registry.check_name(model_name)
    examples, validation = manifest.split("train"), validation_images(manifest)
    inherited = parent.bundle if parent else None
    if inherited:
        check_fits(recipe, inherited)
        validation = unseen_by([inherited], validation)
    _check_enough(examples, validation)
    vocabulary_for(recipe, examples, inherited)
    data = data_fingerprint([*examples, *validation])
    key = fingerprint(FORMAT, recipe.model_dump(), data, parent and parent.digest)

    with settings.exclusive(f"run-{key}"):
        if version := registry.find_version(model_name, key):
            log.info("%s is already trained on this data, as %s.", recipe.name, version)
        else:
            with cluster.connect():
                most = min(recipe.batch_size, len(examples))
                plan_workers(workers, cluster.node_cpus(), cluster.gpus(), most)
                job = _job(manifest, validation, recipe, inherited, key)
                run = Run.find_or_create(model_name, recipe.name, key)
                run.log_params(
                    recipe.settings() | {"recipe": recipe.name, "data_fingerprint": data}
                )
                run.set_tags({"data": manifest.source, "parent": parent.name if parent else ""})
                with run.in_progress():
                    bundle = _train(job, run, workers)
                    version = registry.register(model_name, bundle, run, key, recipe.name)
            storage.delete_folder(job.checkpoints)
            log.info("Registered %s.", version)
        challenge(version, validation)
    return version


def _check_enough(examples: Sequence[Example], validation: Sequence[Example]) -> None:
    if not examples or len(validation) < FEWEST_IMAGES:
        raise RaycapError(
            f"Training needs a training image and {FEWEST_IMAGES} unseen validation images, and "
            f"the data has {len(examples)} and {len(validation)}. Add images."
        )


def _job(
    manifest: Manifest, validation: list[Example], recipe: Recipe, parent: Bundle | None, key: str
) -> Job:
    # Also for a CNN that will learn: this fits the basis, and finds the unreadable images.
    if parent:
        wanted = [*manifest.split("train"), *validation]
        features = ensure_features(wanted, parent.backbone, parent.basis)
    else:
        features = extract_features(manifest, recipe.encoder)
    examples, validation = features.usable(manifest.split("train")), features.usable(validation)
    _check_enough(examples, validation)
    basis, pieces = features.store.basis, _images if recipe.trains_encoder else features.pieces
    # Checkpoints are only good for the basis that they were trained in.
    folder = settings.stored("runs", f"{key}-{basis.digest[:8]}")
    start = starting_bundle(recipe, basis, examples, parent)
    return Job(recipe, start, pieces(examples), pieces(validation), folder)


def _images(examples: Sequence[Example]) -> list[StoredImages]:
    starts = range(0, len(examples), _IMAGES_IN_A_PIECE)
    return [
        StoredImages([e.image for e in own], [e.digest for e in own], [e.captions for e in own])
        for own in (examples[start : start + _IMAGES_IN_A_PIECE] for start in starts)
    ]


def _train(job: Job, run: Run, workers: int | None) -> Bundle:
    name, parameters, words = job.recipe.name, job.start.parameters, len(job.start.vocabulary.words)
    run.set_tags({"parameters": parameters, "words": words})
    log.info(f"Training {name}: {parameters:,} parameters, {words:,} words.")

    finished = storage.is_file(job.best_weights)
    for epoch in job.read_history() if finished else fit(job, workers):
        run.log_step(epoch.number, epoch.metrics, epoch.samples)
        log.info(f"{name} epoch {epoch.number}/{job.recipe.epochs}: {_describe(epoch)}")
    history = job.read_history()
    best = best_epoch(history)
    run.log_metrics({"best_epoch": best.number, "best_val_cider": best.metrics["val_cider"]})

    weights = load(storage.read(job.best_weights))
    if not all(tensor.half().isfinite().all() for tensor in weights.values()):
        raise RaycapError(f"Training {name} diverged. Use a lower learning_rate, with --set.")
    network = Network(job.start, job.recipe.trains_encoder)
    network.restore(weights)
    return replace(network.bundled(), curves=[epoch.metrics for epoch in history])


def _describe(epoch: Epoch) -> str:
    measure = (
        "loss {train_loss:.2f}" if epoch.stage == "likelihood" else "reward {train_reward:.1f}"
    )
    line = measure + ", val CIDEr {val_cider:.1f}, {captions_per_second:.0f} captions/s. "
    return line.format(**epoch.metrics) + repr(epoch.samples[0]["caption"])
