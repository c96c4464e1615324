"""Runs a job on Ray Train, on as many of its data-parallel workers as the cluster can hold."""

import logging
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait

import ray
from ray.train import (
    CheckpointConfig,
    ControllerError,
    FailureConfig,
    RunConfig,
    ScalingConfig,
    TrainingFailedError,
)
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

from raycap.models.errors import RaycapError
from raycap.pipelines import cluster, patience, storage
from raycap.pipelines.training.crew import Crew, smaller
from raycap.pipelines.training.job import Epoch, Job
from raycap.pipelines.training.rendezvous import OneMachineConfig
from raycap.pipelines.training.worker import train_loop

log = logging.getLogger(__name__)

_TIMEOUT_S = 600  # for one worker to wait on the others
_ROOM_S = 20  # to wait for room, before planning again


def fit(job: Job, crew: Crew) -> Iterator[list[Epoch]]:
    """Train, or resume, giving the epochs so far every second.

    Ray Train restarts the workers once in each attempt. However many faults a long job meets, only
    two attempts in a row without a new epoch end it.
    """
    os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", str(_ROOM_S))
    done, stalled = storage.is_file(job.best_weights), False
    while not done:
        epochs, attempt = len(job.read_history()), _start(_trainer(job, crew))
        while not wait([attempt], timeout=1).done:
            yield job.read_history()
        try:
            attempt.result()
            done = True
        except TrainingFailedError as error:
            for failure in getattr(error, "worker_failures", {}).values():
                if isinstance(failure, RaycapError):
                    raise failure from error
            if _found_no_room(error):
                if not cluster.node_groups():  # or else an autoscaler is making room
                    crew = smaller(crew, cluster.node_cpus(), cluster.gpus())
                log.info(f"{job.recipe.name} is waiting for room for {crew.workers} worker(s).")
            elif len(job.read_history()) > epochs:
                stalled = False
            elif stalled:
                raise
            else:
                stalled = True
    yield job.read_history()


def _found_no_room(error: TrainingFailedError) -> bool:
    cause = error.controller_failure if isinstance(error, ControllerError) else None
    return isinstance(cause, WorkerGroupStartupTimeoutError)


def _start(trainer: TorchTrainer) -> Future[None]:
    """In the main thread `fit` would take over Ctrl-C for good, and end with status 0."""
    done: Future[None] = Future()

    def run() -> None:
        try:
            trainer.fit()
            done.set_result(None)
        except BaseException as error:  # noqa: BLE001 - raised again by the future
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return done


def _trainer(job: Job, crew: Crew) -> TorchTrainer:
    gpu = bool(cluster.gpus())
    config = OneMachineConfig if cluster.is_one_machine() else TorchConfig
    filesystem, path = storage.filesystem(job.checkpoints)
    return TorchTrainer(
        train_loop,
        train_loop_config={
            "job": ray.put(job),
            "threads": crew.threads,
            "patience": patience.allowed(),
        },
        torch_config=config("nccl" if gpu else "gloo", timeout_s=_TIMEOUT_S),
        scaling_config=ScalingConfig(
            num_workers=crew.workers,
            use_gpu=gpu,
            resources_per_worker={"CPU": 0, "GPU": 1} if gpu else {"CPU": crew.threads},
        ),
        run_config=RunConfig(
            name="train",  # the folder is this run's own, so finding a run there means resuming
            storage_path=path,
            storage_filesystem=filesystem,
            checkpoint_config=CheckpointConfig(num_to_keep=2),
            # By default Ray Train waits for ever for the workers that it was asked for.
            failure_config=FailureConfig(max_failures=1, controller_failure_limit=0),  # type: ignore[call-arg]
            worker_runtime_env={"env_vars": cluster.TORCH_ENV},
        ),
    )
