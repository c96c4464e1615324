"""Times a recipe's training: the plain script, our own bare loop, and the job on Ray Train."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from statistics import fmean
from unittest.mock import patch

import pyarrow as pa
import torch

from raycap.jobs.bench.plain_training import PlainLearner
from raycap.models.errors import RaycapError
from raycap.models.hardware import Hardware
from raycap.models.timing import seconds
from raycap.pipelines import cluster
from raycap.pipelines.data.prepare import prepare
from raycap.pipelines.recipes import Recipe, Stage
from raycap.pipelines.training import rendezvous
from raycap.pipelines.training.batches import epoch_batches
from raycap.pipelines.training.crew import Crew, plan_crew, usual_workers
from raycap.pipelines.training.fit import fit
from raycap.pipelines.training.job import Job, step_images
from raycap.pipelines.training.learner import Learner
from raycap.pipelines.training.network import Network
from raycap.pipelines.training.request import Request
from raycap.pipelines.training.train import best_bundle

_STEPS, _WARM_STEPS = 30, 20  # of each loop in each stage
_TIMEOUT_S = 300


def bench_training(data: str, recipe: Recipe) -> dict[str, object]:
    """Ray Train runs the whole recipe, with its start-up, validation and checkpoints. The loops
    have none of those, so their seconds are those of a few steps, scaled to as many epochs."""
    if recipe.trains_encoder:
        raise RaycapError("The baseline trains no CNN. Choose a recipe that doesn't either.")
    job = Request(prepare(data), recipe, None).job()
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, RAY_ADDRESS=""):
        job, started = replace(job, folder=scratch), time.perf_counter()
        crew, ours = _on_ray(job), time.perf_counter() - started
        # How long a step samples for depends on how much the model has learnt.
        history, job = job.read_history(), replace(job, start=best_bundle(job))

    plain = bare = 0.0
    rows, captions = [], sum(map(len, job.captions))
    for stage in recipe.stages():
        if epochs := sum(epoch.stage == stage.name for epoch in history):
            loops = {"plain": _plain(job, stage), "bare": _bare(job, stage, crew)}
            on_ray = sum(e.metrics["epoch_seconds"] for e in history if e.stage == stage.name)
            plain, bare = plain + epochs * loops["plain"], bare + epochs * loops["bare"]
            rates = {name: captions / s for name, s in (loops | {"ray": on_ray / epochs}).items()}
            rows.append(
                {"stage": stage.name, "epochs": epochs}
                | {f"{name}_captions_per_second": rate for name, rate in rates.items()}
            )
    return {
        "plain_seconds": plain,
        "bare_seconds": bare,
        "ray_train_seconds": ours,
        "bare_ratio": plain / bare,
        "ray_train_ratio": plain / ours,
        "ray_train_percent_of_bare": 100 * bare / ours,
        "rows": rows,
    }


def _on_ray(job: Job) -> Crew:
    with cluster.connect():
        room = 1, cluster.node_cpus(), cluster.gpus()
        workers = usual_workers(*room, step_images(job.recipe, len(job.captions)))
        for _ in fit(job, crew := plan_crew(workers, *room, job.recipe.batch_size)):
            pass
    return crew


def _fresh_processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def _plain(job: Job, stage: Stage) -> float:
    with _fresh_processes(1) as process:
        return process.submit(_plain_loop, job, stage).result()


def _plain_loop(job: Job, stage: Stage) -> float:
    learner = PlainLearner(job.objective(stage), stage.learning_rate, Hardware.detect().device)
    return _epoch_seconds(job, learner.step)


def _bare(job: Job, stage: Stage, crew: Crew) -> float:
    """With Ray Train's workers and their settings, on one GPU if there are any."""
    crew = crew._replace(workers=1) if torch.cuda.is_available() else crew
    with (
        patch.dict(os.environ, cluster.TORCH_ENV | cluster.ON_LOOPBACK),
        tempfile.TemporaryDirectory() as folder,
        _fresh_processes(crew.workers) as processes,
    ):
        return max(
            processes.map(partial(_bare_loop, job, stage, crew, folder), range(crew.workers))
        )


def _bare_loop(job: Job, stage: Stage, crew: Crew, folder: str, rank: int) -> float:
    torch.set_num_threads(crew.threads)
    rendezvous.join("gloo", folder, rank, crew.workers, _TIMEOUT_S)
    network, steps = Network(job.start), stage.epochs * job.steps(crew.workers)
    learner = Learner(network, job.objective(stage), stage, steps, Hardware.detect())
    return _epoch_seconds(job, learner.step, rank, crew.workers)


def _epoch_seconds(
    job: Job, step: Callable[[pa.Table], object], rank: int = 0, workers: int = 1
) -> float:
    steps = job.steps(workers)
    batches = list(
        islice(epoch_batches(job.train, steps, rank, workers, [0]), _STEPS + _WARM_STEPS)
    )
    times = [seconds(partial(step, batch)) for batch in batches]
    return fmean(times[-_STEPS:]) * steps
