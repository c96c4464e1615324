"""The whole stack on loopback, without Docker: S3, an MLflow server and two Ray nodes.

    python infra/local.py FOLDER    # runs until Ctrl-C, and keeps its data in FOLDER
    source FOLDER/env               # in another shell

The nodes have separate homes, and the second has neither the hub nor its cache, so they share
no more than two machines would. S3 is SeaweedFS, whose `weed` must be on the PATH.
"""

import argparse
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import boto3
import httpx
import psutil
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from huggingface_hub.constants import HF_HUB_CACHE
from ray.cluster_utils import Cluster

from raycap.pipelines import cluster
from raycap.pipelines.ports import HOST, free_ports

BUCKET = "raycap"
_START_S = 300
_CLIENT_VARIABLES = "RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


def start(command: list[str], log: Path, probe: Callable[[], object]) -> Callable[[], None]:
    """Gives a function that waits until `probe` stops raising, so that servers start together."""
    with log.open("w") as file:
        server = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)

    def wait() -> None:
        deadline = time.monotonic() + _START_S
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(BotoCoreError, ClientError, httpx.HTTPError):
                probe()
                return
            time.sleep(0.3)
        sys.exit(f"A server did not start. See {log}")

    return wait


def weed_command(folder: Path, port: int, other_ports: list[int]) -> list[str]:
    """SeaweedFS with S3 on `port`. Its parts talk to each other on seven more."""
    others = ["s3.port.grpc"]
    others += [f"{part}.port{k}" for part in ("master", "volume", "filer") for k in ("", ".grpc")]
    return [
        *("weed", "server", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}"),
        *("-s3", f"-s3.port={port}", "-s3.port.iceberg=0", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=1000"),
        *(f"-{name}={number}" for name, number in zip(others, other_ports, strict=True)),
    ]


def start_s3(folder: Path, port: int, other_ports: list[int]) -> Callable[[], None]:
    client = boto3.client("s3", config=Config(retries={"max_attempts": 0}, proxies={}))

    def probe() -> None:
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=BUCKET)
        client.put_object(Bucket=BUCKET, Key=".ready", Body=b"yes")

    folder.mkdir(exist_ok=True)
    return start(weed_command(folder, port, other_ports), folder.with_suffix(".log"), probe)


def start_mlflow(folder: Path, port: int) -> Callable[[], None]:
    command = [
        *(sys.executable, "-m", "mlflow", "server", f"--host={HOST}", f"--port={port}"),
        f"--backend-store-uri=sqlite:///{folder}/mlflow.db",
        *(f"--artifacts-destination=s3://{BUCKET}/mlflow", "--workers=1"),
    ]
    url = f"http://{HOST}:{port}/health"
    with patch.dict(os.environ, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):  # idle processes
        return start(command, folder / "mlflow.log", lambda: httpx.get(url, trust_env=False))


@contextmanager
def ray_nodes(folder: Path, dashboard: int, agents: list[int]) -> Iterator[dict[str, str]]:
    """Gives the variables that a client needs."""
    nodes = {
        "head": {"HF_HUB_CACHE": HF_HUB_CACHE},
        "worker": {"HF_HUB_CACHE": str(folder / "worker" / "hub"), "HF_HUB_OFFLINE": "1"},
    }
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with (
        cluster.confined() as scratch,
        patch.dict(os.environ, HOME=scratch, RAY_TMPDIR=scratch, PATH=path),
    ):
        ray = Cluster()
        try:
            for (name, own), agent in zip(nodes.items(), agents, strict=True):
                with patch.dict(os.environ, own, RAYCAP_HOME=str(folder / name)):
                    ray.add_node(
                        num_cpus=cluster.usable_cpus() // 2 or 1,
                        object_store_memory=2**30,
                        node_name=name,
                        runtime_env_dir_name=name,  # or each would delete what the other unpacked
                        dashboard_port=dashboard,
                        dashboard_agent_listen_port=agent,
                    )
            yield {name: os.environ[name] for name in _CLIENT_VARIABLES} | {
                "RAY_ADDRESS": ray.address,
                "RAY_API_SERVER_ADDRESS": f"http://{HOST}:{dashboard}",
            }
        finally:
            end(psutil.Process().children(recursive=True))  # before their folder goes


def end(processes: list[psutil.Process]) -> None:
    """Kindly at first, so that the stores close their files."""
    for finish in psutil.Process.terminate, psutil.Process.kill:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                finish(process)
        _, processes = psutil.wait_procs(processes, timeout=5)


def serve(folder: Path) -> None:
    s3, mlflow, dashboard, *ports = free_ports(12)
    variables = {
        "RAYCAP_STORAGE": f"s3://{BUCKET}/storage",
        "MLFLOW_TRACKING_URI": f"http://{HOST}:{mlflow}",
        "AWS_ENDPOINT_URL": f"http://{HOST}:{s3}",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "raycap",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name in list(os.environ):  # the shell's own may name a real account or cluster
        if name.startswith(("AWS_", "MLFLOW_", "RAY_ADDRESS", "RAY_API_", "RAYCAP_")):
            del os.environ[name]
    os.environ.update(variables, MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")
    waits = [start_s3(folder / "s3", s3, ports[2:]), start_mlflow(folder, mlflow)]
    with ray_nodes(folder, dashboard, ports[:2]) as for_ray:
        for wait in waits:
            wait()
        variables |= for_ray
        lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
        (folder / "env").touch(0o600)
        (folder / "env").write_text("".join(lines))
        print(f"MLflow: {variables['MLFLOW_TRACKING_URI']}")
        print(f"Ray:    {variables['RAY_API_SERVER_ADDRESS']}")
        print(f"Up until Ctrl-C. In another shell: source {folder / 'env'}", flush=True)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray put its own there
        while True:
            signal.pause()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="for the stack's data and logs")
    folder = parser.parse_args().folder.absolute()
    if not shutil.which("weed"):
        sys.exit("SeaweedFS's `weed` is not on the PATH. conda-forge has it, as seaweedfs.")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            serve(folder)
    finally:
        end(psutil.Process().children(recursive=True))
        (folder / "env").unlink(missing_ok=True)


if __name__ == "__main__":
    main()
