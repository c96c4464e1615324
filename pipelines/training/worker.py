"""What each Ray Train worker runs: epochs, validation, checkpoints and early stopping."""

import tempfile
import time
from copy import deepcopy
from dataclasses import asdict
from math import ceil
from pathlib import Path
from statistics import fmean
from typing import Any

import ray.train
import torch
import torch.distributed as dist
from safetensors.torch import save

from raycap.models.captioner import FeatureCaptioner
from raycap.models.hardware import Hardware
from raycap.pipelines import storage
from raycap.pipelines.evaluation import Captioned, caption_slices
from raycap.pipelines.feature_store import from_columns
from raycap.pipelines.metrics import cider
from raycap.pipelines.training.job import Epoch, Job
from raycap.pipelines.training.learner import Learner

_SHUFFLE_BUFFER = 4096
_SAMPLES = 8


def best_epoch(history: list[Epoch]) -> Epoch:
    return max(history, key=lambda epoch: epoch.metrics["val_cider"])


class Worker:
    def __init__(self, job: Job) -> None:
        context = ray.train.get_context()
        self.rank, self.workers = context.get_world_rank(), context.get_world_size()
        self.job, self.recipe, self.bundle = job, job.recipe, job.untrained
        # Ray Data cuts equal shards, so every worker takes the same number of steps.
        self.batch_size = self.recipe.batch_size // self.workers
        shard = sum(len(wanted.rows) for wanted in job.train) // self.workers
        steps = self.recipe.epochs * ceil(shard / self.batch_size)
        self.learner = Learner(
            self.bundle.decoder, self.bundle.vocabulary, self.recipe, steps, Hardware.detect()
        )
        self.history: list[Epoch] = []
        self.best: dict[str, torch.Tensor] = {}

    def run(self) -> None:
        self._restore()
        while not self._finished():
            number = len(self.history) + 1
            metrics = self._train(number)
            captions, references = self._validate()
            metrics["val_cider"] = cider(captions, references)
            samples: list[dict[str, object]] = [
                {"caption": caption, "references": own}
                for caption, own in zip(captions[:_SAMPLES], references, strict=False)
            ]
            self.history.append(Epoch(number, metrics, samples))
            if best_epoch(self.history).number == number:
                self.best = deepcopy(self.learner.decoder.state_dict())
            self._report()
        if self.rank == 0:
            self.job.write_history(self.history)
            storage.write(self.job.best_weights, save(self.best))

    def _finished(self) -> bool:
        done = len(self.history)
        stale = done - best_epoch(self.history).number if done else 0
        return done >= self.recipe.epochs or stale >= self.recipe.patience

    def _train(self, number: int) -> dict[str, float]:
        # Seeded by the epoch, so that a resumed run repeats an undisturbed one.
        seed = hash((self.recipe.seed, number, self.rank)) % 2**32
        torch.manual_seed(seed)
        batches = ray.train.get_dataset_shard("train").iter_batches(
            batch_size=self.batch_size,
            batch_format="pyarrow",
            local_shuffle_buffer_size=max(_SHUFFLE_BUFFER, self.batch_size),
            local_shuffle_seed=seed,
        )
        started = time.monotonic()
        losses = [self.learner.step(from_columns(b), b["captions"].to_pylist()) for b in batches]
        seconds = time.monotonic() - started
        captions = sum(len(own) for wanted in self.job.train for own in wanted.captions)
        return {
            "train_loss": fmean(losses),
            "learning_rate": self.learner.learning_rate,
            "epoch_seconds": seconds,
            "captions_per_second": captions / seconds,
        }

    def _validate(self) -> Captioned:
        """Not from a Ray Data shard, which would drop the images that don't divide evenly."""
        captioner = FeatureCaptioner(self.bundle, self.learner.hardware)
        own = caption_slices(captioner, self.job.validation[self.rank :: self.workers])
        shares = [own] * self.workers
        dist.all_gather_object(shares, own)
        return Captioned(
            [caption for share in shares for caption in share.captions],
            [references for share in shares for references in share.references],
        )

    def _report(self) -> None:
        metrics = self.history[-1].metrics
        if self.rank:
            ray.train.report(metrics)
            return
        state = {
            "learner": self.learner.state_dict(),
            "best": self.best,
            "history": [asdict(epoch) for epoch in self.history],
        }
        with tempfile.TemporaryDirectory() as folder:
            torch.save(state, Path(folder, "state.pt"))
            ray.train.report(metrics, ray.train.Checkpoint.from_directory(folder))
        self.job.write_history(self.history)

    def _restore(self) -> None:
        if (checkpoint := ray.train.get_checkpoint()) is None:
            return
        with checkpoint.as_directory() as folder:
            state = torch.load(Path(folder, "state.pt"), "cpu", weights_only=True)
        self.learner.load_state_dict(state["learner"])
        self.best, self.history = state["best"], [Epoch(**fields) for fields in state["history"]]


def train_loop(config: dict[str, Any]) -> None:
    torch.set_num_threads(config["threads"])
    Worker(ray.get(config["job"])).run()
