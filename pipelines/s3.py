"""S3's clients. pyarrow's is fast, and boto3's can list page by page and write conditionally."""

import os
from datetime import datetime
from functools import cache
from typing import Any

from pyarrow import fs

from raycap.pipelines.patience import patiently

SCHEME = "s3://"


class PreconditionError(OSError):
    """A conditional write found another object than it expected."""


def split(address: str) -> tuple[str, str]:
    bucket, _, key = address.removeprefix(SCHEME).partition("/")
    return bucket, key


def options(address: str) -> dict[str, str]:
    """Where a bucket is. Left to itself, pyarrow ignores AWS_ENDPOINT_URL and goes to AWS."""
    if not address.startswith(SCHEME):
        return {}
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
        return {"endpoint": endpoint, "region": region or "us-east-1"}
    return {"region": region or _region(split(address)[0])}


_region = cache(fs.resolve_s3_region)


def filesystem(address: str) -> fs.S3FileSystem:
    return _filesystem(**options(address))


@cache
def _filesystem(region: str, endpoint: str | None = None) -> fs.S3FileSystem:
    # Opened late, a small file is written by one request, rather than as an upload in parts.
    return fs.S3FileSystem(endpoint_override=endpoint, region=region, allow_delayed_open=True)


def call(operation: str, address: str, **arguments: Any) -> Any:
    """One of boto3's operations on the address's bucket. It fails as a file system would."""
    from botocore import exceptions

    def attempt() -> Any:
        try:
            answer = method(Bucket=split(address)[0], **arguments)
            return answer | {"Body": answer["Body"].read()} if "Body" in answer else answer
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise ConnectionError(str(error)) from error
        except exceptions.ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            kind = ConnectionError if status >= 500 else _KINDS.get(status, OSError)
            raise kind(f"{address}: {error}") from error
        except exceptions.BotoCoreError as error:
            raise OSError(f"{address}: {error}") from error

    method = getattr(_client(**options(address)), operation)
    return patiently(address, attempt)


_KINDS: dict[int, type[OSError]] = {
    403: PermissionError,
    404: FileNotFoundError,
    409: PreconditionError,
    412: PreconditionError,
    429: ConnectionError,
}


@cache
def _client(region: str, endpoint: str | None = None) -> Any:
    import boto3  # takes a moment, which local files needn't wait for
    import botocore.config
    import botocore.session
    import botocore.utils

    def parse_time(text: str) -> Any:  # botocore's own parser takes most of a listing's time
        iso = text[:4].isdigit()
        return datetime.fromisoformat(text) if iso else botocore.utils.parse_timestamp(text)

    core = botocore.session.get_session()
    core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=parse_time)
    config = botocore.config.Config(connect_timeout=5, retries={"total_max_attempts": 2})
    session = boto3.Session(botocore_session=core)
    return session.client("s3", region, endpoint_url=endpoint, config=config)
