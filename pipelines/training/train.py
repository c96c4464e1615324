"""The third stage: from a manifest to a registered model."""

import logging
from collections import Counter
from collections.abc import Sequence

import torch
from safetensors.torch import load

from raycap.models.architectures import build_decoder
from raycap.models.basis import Basis
from raycap.models.bundle import Bundle
from raycap.models.errors import RaycapError
from raycap.models.vocabulary import Vocabulary
from raycap.pipelines import cluster, registry, settings, storage
from raycap.pipelines.champion import challenge
from raycap.pipelines.data.manifest import Example, Manifest, data_fingerprint
from raycap.pipelines.evaluation import FEWEST_IMAGES, validation_images
from raycap.pipelines.features import extract_features
from raycap.pipelines.fingerprint import fingerprint
from raycap.pipelines.recipes import Recipe
from raycap.pipelines.tracking import Run
from raycap.pipelines.training.fit import fit, plan_workers
from raycap.pipelines.training.job import Job
from raycap.pipelines.training.worker import best_epoch

log = logging.getLogger(__name__)

FORMAT = 1  # of a run's folder


def train(
    manifest: Manifest,
    recipe: Recipe,
    model_name: str = settings.MODEL_NAME,
    workers: int | None = None,
) -> registry.Version:
    """Train, register, and challenge the champion. Finished work is found again, not redone."""
    # Whatever can be refused is refused before the slow stages.
    registry.check_name(model_name)
    validation = validation_images(manifest)
    _check_enough(manifest.split("train"), validation)
    _vocabulary(recipe, manifest.split("train"))
    data = data_fingerprint([*manifest.split("train"), *validation])
    key = fingerprint(FORMAT, recipe.model_dump(), data)

    with settings.exclusive(f"run-{key}"):
        if version := registry.find_version(model_name, key):
            log.info("%s is already trained on this data, as %s.", recipe.name, version)
        else:
            with cluster.connect():
                plan_workers(workers, cluster.node_cpus(), cluster.gpus(), recipe.batch_size)
                job = _job(manifest, recipe, key)
                run = Run.find_or_create(model_name, recipe.name, key)
                run.log_params(
                    recipe.settings() | {"recipe": recipe.name, "data_fingerprint": data}
                )
                run.set_tags({"data": manifest.source})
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
            f"Training needs a training image and {FEWEST_IMAGES} validation images, and the data "
            f"has {len(examples)} and {len(validation)}. Add images."
        )


def _vocabulary(recipe: Recipe, examples: Sequence[Example]) -> Vocabulary:
    captions = (caption for example in examples for caption in example.captions)
    vocabulary = Vocabulary.build(captions, recipe.min_word_count, recipe.alphanumeric)
    if not vocabulary.words:
        raise RaycapError(
            f"No word is in the training captions {recipe.min_word_count} times. "
            "Add captions, or use --set min_word_count=1."
        )
    return vocabulary


def _job(manifest: Manifest, recipe: Recipe, key: str) -> Job:
    features = extract_features(manifest, recipe.encoder)
    examples = features.usable(manifest.split("train"))
    validation = features.usable(validation_images(manifest))
    _check_enough(examples, validation)
    basis = features.store.basis
    return Job(
        recipe,
        untrained_bundle(recipe, basis, examples),
        list(features.slices(examples)),
        list(features.slices(validation)),
        # Checkpoints are only good for the basis that they were trained in.
        settings.stored("runs", f"{key}-{basis.digest[:8]}"),
    )


def untrained_bundle(recipe: Recipe, basis: Basis, examples: Sequence[Example]) -> Bundle:
    vocabulary = _vocabulary(recipe, examples)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        decoder = build_decoder(recipe.decoder, len(vocabulary), len(basis.vector_mean))
    counts = Counter(t for e in examples for text in e.captions for t in vocabulary.encode(text))
    decoder.set_prior(torch.tensor([counts[token] for token in range(len(vocabulary))]))
    trained_on = frozenset(example.digest for example in examples)
    return Bundle(
        recipe.encoder, basis, vocabulary, recipe.decoder, decoder, recipe.decoding, trained_on
    )


def _train(job: Job, run: Run, workers: int | None) -> Bundle:
    bundle, name = job.untrained, job.recipe.name
    parameters = sum(tensor.numel() for tensor in bundle.decoder.parameters())
    run.set_tags({"parameters": parameters, "words": len(bundle.vocabulary.words)})
    log.info(f"Training {name}: {parameters:,} parameters, {len(bundle.vocabulary.words):,} words.")

    finished = storage.is_file(job.best_weights)
    for epoch in job.read_history() if finished else fit(job, workers):
        run.log_step(epoch.number, epoch.metrics, epoch.samples)
        log.info(
            "{0} epoch {1}/{2}: loss {train_loss:.2f}, val CIDEr {val_cider:.1f}, "
            "{captions_per_second:.0f} captions/s. {3!r}".format(
                name, epoch.number, job.recipe.epochs, epoch.samples[0]["caption"], **epoch.metrics
            )
        )
    best = best_epoch(job.read_history())
    run.log_metrics({"best_epoch": best.number, "best_val_cider": best.metrics["val_cider"]})
    weights = load(storage.read(job.best_weights))
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise RaycapError(f"Training {name} diverged. Use a lower learning_rate, with --set.")
    bundle.decoder.load_state_dict(weights)
    return bundle
