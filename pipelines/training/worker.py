"""What each Ray Train worker runs: epochs, validation, checkpoints and early stopping."""

import tempfile
import time
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import ray.train
import torch
import torch.distributed as dist
from safetensors.torch import save

from raycap.models.captioner import BATCH, FeatureCaptioner
from raycap.models.hardware import Hardware
from raycap.pipelines import patience, storage
from raycap.pipelines.evaluation.metrics import ciders
from raycap.pipelines.loading import read_batches
from raycap.pipelines.recipes import Stage
from raycap.pipelines.training.batches import epoch_batches
from raycap.pipelines.training.job import Epoch, Job, best_epoch, kept_epoch
from raycap.pipelines.training.learner import Learner
from raycap.pipelines.training.network import Network

_SAMPLES = 8


class Worker:
    def __init__(self, job: Job) -> None:
        context = ray.train.get_context()
        self.rank, self.workers = context.get_world_rank(), context.get_world_size()
        self.job, self.recipe, self.hardware = job, job.recipe, Hardware.detect()
        self.network = Network(job.start, self.recipe.trains_encoder)
        self.steps = job.steps(self.workers)
        self.history: list[Epoch] = []
        self.best = self.network.snapshot()

    def run(self) -> None:
        resumed = self._restore()
        for stage in self.recipe.stages():
            if self._finished(stage):
                continue
            objective, steps = self.job.objective(stage), stage.epochs * self.steps
            learner = Learner(self.network, objective, stage, steps, self.hardware)
            if self._epochs(stage):
                learner.load_state_dict(resumed)
            else:
                self.network.restore(self.best)
            while not self._finished(stage):
                self._epoch(stage, learner)
        if self.rank == 0:
            self.job.write_history(self.history)
            storage.write(self.job.best_weights, save(self.best))

    def _epochs(self, stage: Stage) -> list[Epoch]:
        return [epoch for epoch in self.history if epoch.stage == stage.name]

    def _finished(self, stage: Stage) -> bool:
        epochs = self._epochs(stage)
        stale = epochs[-1].number - best_epoch(epochs).number if epochs else 0
        return len(epochs) >= stage.epochs or stale >= self.recipe.patience

    def _epoch(self, stage: Stage, learner: Learner) -> None:
        number = len(self.history) + 1
        metrics = self._train(number, learner)
        metrics["learning_rate"] = stage.learning_rate * learner.schedule
        with learner.averaged():
            captions, references = zip(*self._validate(), strict=True)
            weights = self.network.snapshot()
        scores = ciders(captions, references)
        metrics["val_cider"] = float(scores.mean())
        metrics["val_cider_error"] = float(scores.std() / len(scores) ** 0.5)
        samples: list[dict[str, object]] = [
            {"caption": caption, "references": own}
            for caption, own in zip(captions[:_SAMPLES], references, strict=False)
        ]
        self.history.append(Epoch(number, stage.name, metrics, samples))
        if kept_epoch(self.history).number == number:
            self.best = weights
        self._report(learner)

    def _train(self, number: int, learner: Learner) -> dict[str, float]:
        # Seeded by the epoch, so that a resumed run repeats an undisturbed one.
        seed = self.recipe.seed, number
        torch.manual_seed(hash((*seed, self.rank)) % 2**32)
        batches = epoch_batches(self.job.train, self.steps, self.rank, self.workers, seed)
        started = time.monotonic()
        measure = fmean(map(learner.step, batches))
        seconds = time.monotonic() - started
        return {
            learner.objective.measure: measure,
            "epoch_seconds": seconds,
            "captions_per_second": sum(map(len, self.job.captions)) / seconds,
        }

    @torch.no_grad()
    def _validate(self) -> list[tuple[str, list[str]]]:
        as_saved = replace(self.job.start, decoder=deepcopy(self.network.decoder).half())
        captioner, own = FeatureCaptioner(as_saved, self.hardware), []
        for batch in read_batches(self.job.validation[self.rank :: self.workers], BATCH):
            with self.hardware.autocast():
                features = self.network.features(batch)
            captions = (caption.text for caption in captioner(features))
            own += list(zip(captions, batch["captions"].to_pylist(), strict=True))
        shares = [own] * self.workers
        dist.all_gather_object(shares, own)
        return [pair for share in shares for pair in share]

    def _report(self, learner: Learner) -> None:
        metrics = self.history[-1].metrics
        if self.rank:
            ray.train.report(metrics)
            return
        state = {
            "learner": learner.state_dict(),
            "best": self.best,
            "history": [asdict(epoch) for epoch in self.history],
        }
        with tempfile.TemporaryDirectory() as folder:
            torch.save(state, Path(folder, "state.pt"))
            ray.train.report(metrics, ray.train.Checkpoint.from_directory(folder))
        self.job.write_history(self.history)

    def _restore(self) -> dict[str, Any]:
        """Gives the state of the last learner, if there was one."""
        if (checkpoint := ray.train.get_checkpoint()) is None:
            return {}
        with checkpoint.as_directory() as folder:
            state = torch.load(Path(folder, "state.pt"), "cpu", weights_only=True)
        self.best, self.history = state["best"], [Epoch(**fields) for fields in state["history"]]
        return dict(state["learner"])


def train_loop(config: dict[str, Any]) -> None:
    torch.set_num_threads(config["threads"])
    with patience.waiting(config["patience"]):
        Worker(ray.get(config["job"])).run()
