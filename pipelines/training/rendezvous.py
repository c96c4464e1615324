"""How workers on one machine find each other without opening a port to the network.

Ray Train's default starts torch's TCPStore, which listens on every address with no password.
"""

import shutil
import tempfile
from datetime import timedelta
from typing import Any

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

from raycap.pipelines.training.sums import share_memory_in


def join(backend: str, folder: str, rank: int, workers: int, timeout_s: int) -> None:
    store = dist.FileStore(f"{folder}/store", workers)
    timeout = timedelta(seconds=timeout_s)
    dist.init_process_group(backend, store=store, rank=rank, world_size=workers, timeout=timeout)
    share_memory_in(folder)


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        self.folder = tempfile.mkdtemp(prefix="raycap-")
        workers, backend, timeout = (
            len(worker_group),
            backend_config.backend,
            backend_config.timeout_s,
        )
        ray.get(
            [
                worker_group.execute_single_async(
                    n, join, backend, self.folder, n, workers, timeout
                )
                for n in range(workers)
            ]
        )

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class OneMachineConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend
