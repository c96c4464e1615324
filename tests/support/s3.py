import os
import subprocess
from contextlib import contextmanager

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from local import weed_command
from raycap.pipelines.ports import free_ports
from support.waiting import until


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
    def __init__(self, folder, bucket):
        port, *others = free_ports(8)
        self.folder, self.bucket, self.process = folder, bucket, None
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "local",
            "AWS_SECRET_ACCESS_KEY": "local-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        self.command = weed_command(folder, port, others)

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
        except BotoCoreError, ClientError:
            return None
