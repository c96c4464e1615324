"""Short names for content, by which finished work is found again."""

import hashlib
import json


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def fingerprint(*parts: object) -> str:
    """Of anything that JSON can hold."""
    return digest(json.dumps(parts, sort_keys=True).encode())[:16]
