import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from support.waiting import until


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def client(variables):
    return boto3.client(
        "s3",
        endpoint_url=variables["AWS_ENDPOINT_URL"],
        aws_access_key_id=variables["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=variables["AWS_SECRET_ACCESS_KEY"],
        region_name="us-east-1",
        config=Config(retries={"max_attempts": 0}, proxies={}),
    )


class Seaweed:
    def __init__(self, weed, folder, bucket):
        services = ("s3", "master", "volume", "filer")
        options = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
        ports = dict(zip(options, free_ports(len(options)), strict=True))
        self.folder, self.bucket, self.process = folder, bucket, None
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "local",
            "AWS_SECRET_ACCESS_KEY": "local-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        self.command = [
            *(weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=100"),
            "-s3.port.iceberg=0",
            *(f"-{option}={port}" for option, port in ports.items()),
        ]

    def start(self):
        with (self.folder / "log").open("a") as log:
            variables = os.environ | self.variables
            self.process = subprocess.Popen(self.command, env=variables, stdout=log, stderr=log)
        until(self._ready, 120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def away(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    def _ready(self):
        store = client(self.variables)
        try:
            if not store.list_buckets()["Buckets"]:
                store.create_bucket(Bucket=self.bucket)
            return store.put_object(Bucket=self.bucket, Key="ready", Body=b"yes")
        except (BotoCoreError, ClientError):
            return None
