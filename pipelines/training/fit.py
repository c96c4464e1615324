"""Runs a job on Ray Train, with data-parallel workers reading Ray Data shards."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import ray.data
from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer

from raycap.models.errors import RaycapError
from raycap.pipelines import cluster, storage
from raycap.pipelines.loading import Piece, read_pieces
from raycap.pipelines.training.job import Epoch, Job
from raycap.pipelines.training.rendezvous import OneMachineConfig
from raycap.pipelines.training.worker import train_loop

_MOST_THREADS = 16  # a step's matrices are too small to keep more busy
_PIECES_PER_READ = 16
_TIMEOUT_S = 600  # for one worker to wait on the others


class Crew(NamedTuple):
    jobs: int  # at a time
    workers: int  # for each job
    threads: int  # for each worker


def plan_crew(workers: int | None, jobs: int, cpus: Sequence[int], gpus: int, batch: int) -> Crew:
    """For nodes with these `cpus`. Jobs side by side use cores far better than threads do."""
    if workers is None:
        workers = min(gpus, batch) or 1
    room, kind = (gpus, "GPUs") if gpus else (sum(cpus), "CPUs")
    if not 1 <= workers <= min(room, batch):
        raise RaycapError(
            f"Can't train with {workers} workers: the cluster has {room} {kind}, and a batch has "
            f"{batch} images. Ask for 1 to {min(room, batch)}."
        )
    jobs, threads = min(jobs, room // workers), range(1, _MOST_THREADS + 1)
    fitting = (n for n in threads if sum(c // n for c in cpus) >= jobs * workers)
    return Crew(jobs, workers, 1 if gpus else max(fitting))


def fit(job: Job, crew: Crew) -> Iterator[list[Epoch]]:
    """Train, or resume, giving the epochs so far every second."""
    if not storage.is_file(job.best_weights):
        trainer = _trainer(job, crew.workers, crew.threads)
        done: Future[None] = Future()

        def run() -> None:
            try:
                trainer.fit()
                done.set_result(None)
            except BaseException as error:  # noqa: BLE001 - raised again below
                done.set_exception(error)

        # In the main thread `fit` would take over Ctrl-C for good, and end with status 0.
        threading.Thread(target=run, daemon=True).start()
        while not wait([done], timeout=1).done:
            yield job.read_history()
        done.result()
    yield job.read_history()


def _trainer(job: Job, workers: int, threads: int) -> TorchTrainer:
    cpus, gpus = cluster.node_cpus(), cluster.gpus()
    # Workers that reserved every CPU would wait for ever on reads that can't run.
    resources = {"CPU": 0, "GPU": 1} if gpus else {"CPU": threads - 1 or 0.5}
    config = OneMachineConfig if len(cpus) == 1 else TorchConfig
    filesystem, path = storage.filesystem(job.checkpoints)
    return TorchTrainer(
        train_loop,
        train_loop_config={"job": ray.put(job), "threads": threads},
        datasets={"train": _dataset(job.train)},
        torch_config=config("nccl" if gpus else "gloo", timeout_s=_TIMEOUT_S),
        scaling_config=ScalingConfig(
            num_workers=workers, use_gpu=bool(gpus), resources_per_worker=resources
        ),
        run_config=RunConfig(
            name="train",  # the folder is this run's own, so finding a run there means resuming
            storage_path=path,
            storage_filesystem=filesystem,
            checkpoint_config=CheckpointConfig(num_to_keep=2),
            failure_config=FailureConfig(max_failures=3),
            worker_runtime_env={"env_vars": cluster.TORCH_ENV},  # type: ignore[call-arg]
        ),
    )


def _dataset(pieces: Sequence[Piece]) -> ray.data.Dataset:
    rows = [piece._asdict() for piece in pieces]
    starts = range(0, len(rows), _PIECES_PER_READ)
    blocks = [pa.Table.from_pylist(rows[n : n + _PIECES_PER_READ]) for n in starts]
    data = ray.data.from_arrow(blocks).map_batches(
        partial(read_pieces, kind=type(pieces[0])),
        batch_size=None,
        batch_format="pyarrow",
        num_cpus=0.25,
    )
    data.context.execution_options.preserve_order = True
    return data
