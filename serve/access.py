"""Who may call: holders of the API key or, where there is none, this machine."""

import hashlib
import hmac
import os
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Self

from starlette.datastructures import Headers
from starlette.responses import Response

from raycap.models.errors import RaycapError
from raycap.serve.refusals import refusal

KEY = "RAYCAP_API_KEY"


def client_headers() -> dict[str, str]:
    """For calling a server that was started in this environment."""
    return {"Authorization": f"Bearer {_key()}"} if _key() else {}


def _key() -> str:
    return os.environ.get(KEY, "").strip()


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    key_hash: bytes | None = None  # Ray stores a deployment's arguments, so the key stays out

    @classmethod
    def from_environment(cls) -> Self:
        return cls(hashlib.sha256(os.fsencode(_key())).digest() if _key() else None)

    def check_host(self, host: str) -> None:
        if not (self.key_hash or is_loopback(host)):
            raise RaycapError(
                f"Serving on {host or 'every address'} lets other machines in. Set {KEY} to a "
                "long random key, or serve on 127.0.0.1."
            )

    def refuse(self, headers: Headers) -> Response | None:
        if self.key_hash:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            given = hashlib.sha256(key.strip().encode("latin-1")).digest()
            if scheme.lower() == "bearer" and hmac.compare_digest(given, self.key_hash):
                return None
            advice = "Send the API key, as `Authorization: Bearer KEY`."
            return refusal(401, advice, **{"WWW-Authenticate": "Bearer"})
        # Any web site can point its own name at 127.0.0.1, and then read the answers.
        host = headers.get("host", "localhost")
        if is_loopback(host) or is_loopback(host.rpartition(":")[0]):
            return None
        return refusal(403, f"Call this server as localhost, or start it with {KEY}.")
