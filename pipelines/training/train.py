"""The third stage: from a manifest to registered models."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

import torch
from safetensors.torch import load

from raycap.models.bundle import Bundle
from raycap.models.errors import RaycapError
from raycap.pipelines import cluster, patience, registry, settings, storage
from raycap.pipelines.catalogue import Model
from raycap.pipelines.champion import challenge
from raycap.pipelines.data.manifest import Manifest
from raycap.pipelines.lease import lease
from raycap.pipelines.recipes import Recipe
from raycap.pipelines.tracking import Run
from raycap.pipelines.training.crew import Crew, plan_crew, usual_workers
from raycap.pipelines.training.fit import fit
from raycap.pipelines.training.head import HeadData, fit_head
from raycap.pipelines.training.job import Epoch, Job, kept_epoch, step_images
from raycap.pipelines.training.network import Network
from raycap.pipelines.training.polish import polished
from raycap.pipelines.training.request import Request

log = logging.getLogger(__name__)

_RETRIEVAL = "{} retrieval: val R@1 {i2t_r1:.1f} for sentences, {t2i_r1:.1f} for images."


def train(
    manifest: Manifest,
    recipes: Sequence[Recipe],
    model_name: str = settings.MODEL_NAME,
    workers: int | None = None,
    parent: Model | None = None,
) -> list[registry.Version]:
    """Train each recipe, or continue `parent` with it; then register the model, and challenge the
    champion. Finished work is found again, not redone."""
    registry.check_name(model_name)
    requests = [Request(manifest, recipe, parent) for recipe in recipes]
    with ExitStack() as held:
        leases = {
            key: held.enter_context(lease(settings.stored("locks", f"run-{key}"), wait=True))
            for key in sorted({request.key for request in requests})
        }
        pending = {}
        for request in requests:
            if version := registry.find_version(model_name, request.key):
                log.info("%s is already trained on this data, as %s.", request.recipe.name, version)
            else:
                pending[request.key] = request
        if pending:
            held.enter_context(cluster.connect())
            held.enter_context(patience.waiting(patience.allowed()))
            _train_side_by_side(list(pending.values()), model_name, workers, leases)
        versions = [v for r in requests if (v := registry.find_version(model_name, r.key))]
        for version, request in zip(versions, requests, strict=True):
            challenge(version, request.validation)
    return versions


def _train_side_by_side(
    requests: Sequence[Request],
    model_name: str,
    workers: int | None,
    leases: Mapping[str, Callable[[], None]],
) -> None:
    room = len(requests), cluster.node_cpus(), cluster.gpus()
    if workers is None:
        workers = usual_workers(
            *room, min(step_images(r.recipe, len(r.examples)) for r in requests)
        )
    batch = min(min(r.recipe.batch_size, len(r.examples)) for r in requests)
    crew = plan_crew(workers, *room, batch)
    # Every job's features come first: extracting them wants the whole cluster.
    runs = deque(
        _run(r, r.job(), HeadData(r.examples, r.validation), model_name, crew, leases[r.key])
        for r in requests
    )
    with ExitStack() as started:
        going: deque[Generator[None]] = deque()
        while runs or going:
            if runs and len(going) < crew.jobs:
                going.append(started.enter_context(closing(runs.popleft())))
            run = going.popleft()
            with suppress(StopIteration):
                next(run)
                going.append(run)


def _run(
    request: Request,
    job: Job,
    pairs: HeadData,
    model_name: str,
    crew: Crew,
    still_ours: Callable[[], None],
) -> Generator[None]:
    """One MLflow run, from its parameters to its model. It yields while it waits on Ray Train."""
    recipe, parameters, words = job.recipe, job.start.parameters, len(job.start.vocabulary.words)
    run = Run.find_or_create(model_name, recipe.name, request.key)
    run.log_params(recipe.settings() | {"recipe": recipe.name, "data_fingerprint": request.data})
    parent = request.parent.name if request.parent else ""
    run.set_tags({"data": request.manifest.source, "parent": parent, "parameters": parameters})
    log.info(f"Training {recipe.name}: {parameters:,} parameters, {words:,} words.")

    with run.in_progress():
        history: list[Epoch] = []
        for latest in fit(job, crew):
            for epoch in latest[len(history) :]:
                run.log_step(epoch.number, epoch.metrics, epoch.samples)
                log.info(f"{recipe.name} epoch {epoch.number}/{recipe.epochs}: {_describe(epoch)}")
            history = latest
            yield
        best = kept_epoch(history)
        run.log_metrics({"best_epoch": best.number, "best_val_cider": best.metrics["val_cider"]})
        bundle = replace(best_bundle(job), curves=[epoch.metrics for epoch in history])
        with _threads(crew.workers * crew.threads):  # the other cores may be another job's
            bundle = polished(bundle, request.validation)
            head, scores = fit_head(bundle, pairs)
        run.log_metrics({f"val_{name}": score for name, score in scores.items()})
        log.info(_RETRIEVAL.format(recipe.name, **scores))
        bundle = replace(bundle, head=head)
        still_ours()
        version = registry.register(model_name, bundle, run, request.key, recipe.name)
    storage.delete_folder(job.checkpoints)
    log.info("Registered %s as %s.", recipe.name, version)


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(min(count, before))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def best_bundle(job: Job) -> Bundle:
    weights = load(storage.read(job.best_weights))
    if not all(tensor.half().isfinite().all() for tensor in weights.values()):
        raise RaycapError(f"Training {job.recipe.name} diverged. Lower learning_rate, with --set.")
    network = Network(job.start, job.recipe.trains_encoder)
    network.restore(weights)
    return network.bundled()


def _describe(epoch: Epoch) -> str:
    measure = (
        "loss {train_loss:.2f}" if epoch.stage == "likelihood" else "reward {train_reward:.1f}"
    )
    line = measure + ", val CIDEr {val_cider:.1f}, {captions_per_second:.0f} captions/s. "
    return line.format(**epoch.metrics) + repr(epoch.samples[0]["caption"])
