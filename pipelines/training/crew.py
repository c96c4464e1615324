"""How many jobs, workers and threads share the cluster."""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from raycap.models.errors import RaycapError

_MOST_THREADS = 16  # a step's matrices are too small to keep more busy
_FEWEST_IMAGES = 16  # in a CPU worker's share of a step, to be worth its own copy of the optimiser


class Crew(NamedTuple):
    jobs: int  # at a time
    workers: int  # for each job
    threads: int  # for each worker


def usual_workers(jobs: int, cpus: Sequence[int], gpus: int, images: int) -> int:
    """For steps of so many `images`. Workers use a machine's cores better than threads do, but
    only a GPU is worth sending gradients to another machine for."""
    if gpus:
        return min(gpus // jobs, images) or 1
    return gcd(cpus[0] // jobs or 1, images // _FEWEST_IMAGES or 1) if len(cpus) == 1 else 1


def plan_crew(workers: int, jobs: int, cpus: Sequence[int], gpus: int, batch: int) -> Crew:
    """For nodes with these `cpus`. Jobs side by side use cores far better than threads do."""
    room, kind = (gpus, "GPUs") if gpus else (sum(cpus), "CPUs")
    if not 1 <= workers <= min(room, batch):
        raise RaycapError(
            f"Can't train with {workers} workers: the cluster has {room} {kind}, and a batch has "
            f"{batch} images. Ask for 1 to {min(room, batch)}."
        )
    jobs, threads = min(jobs, room // workers), range(1, _MOST_THREADS + 1)
    fitting = (n for n in threads if sum(c // n for c in cpus) >= jobs * workers)
    return Crew(jobs, workers, 1 if gpus else max(fitting))


def smaller(crew: Crew, cpus: Sequence[int], gpus: int) -> Crew:
    """For a job that found no room, because nodes were lost or others hold their cores."""
    workers = min(crew.workers, gpus or sum(cpus)) or 1
    return Crew(crew.jobs, workers, crew.threads // 2 or 1)
