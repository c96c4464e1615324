"""A tiny learner and its batch, the same in every process."""

import os

import psutil
import pyarrow as pa
import torch
import torch.distributed as dist

from raycap.models.hardware import CPU_FP32
from raycap.pipelines.columns import with_features
from raycap.pipelines.recipes import Stage
from raycap.pipelines.training.learner import Learner
from raycap.pipelines.training.network import Network
from raycap.pipelines.training.objectives import Likelihood
from raycap.pipelines.training.sums import share_memory_in
from support import tiny

# The first workers' are short and few, and the last one's long and many.
CAPTIONS = [
    ["dog"],
    ["a cat"],
    ["a dog runs on grass", "a dog runs", "a dog runs on a cat on grass"],
    ["a cat sleeps on grass", "a cat sleeps on a dog"],
]


def learner(hardware=CPU_FP32, steps=20):
    torch.manual_seed(0)
    bundle, stage = tiny.bundle(), Stage("likelihood", 1, 0.03, 0, 1e-5)
    names = pa.table({"digest": list("abcd"), "error": [None] * 4})
    batch = with_features(names, tiny.features(4)).append_column("captions", pa.array(CAPTIONS))
    return Learner(Network(bundle), Likelihood(bundle, 0.1), stage, steps, hardware), batch


def gradients(rows):
    own, batch = learner()
    loss = own.backward(batch[rows])
    return {"loss": loss} | {name: w.grad for name, w in own.network.learning().items()}


def save_gradients(rank, workers, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if psutil.MACOS else "lo"
    store = dist.FileStore(str(folder / "store"), workers)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=workers)
    rows = slice(4 * rank // workers, 4 * (rank + 1) // workers)
    by_gloo = gradients(rows)
    share_memory_in(str(folder))
    torch.save([by_gloo, gradients(rows), gradients(rows)], folder / str(rank))
    store.set(f"saved {rank}", "")
    store.wait([f"saved {other}" for other in range(workers)])
    # Gloo's threads can abort a process while Python shuts down. Ray's workers never do that.
    os._exit(0)
