"""The image in a request: its raw body, or the one file of a multipart form."""

from typing import Any, NamedTuple

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.types import Message

from raycap.models.images import check_size
from raycap.models.matcher import MAX_HITS

_FORM_OVERHEAD = 2**16  # a form's boundaries and headers don't count towards the image's limit
_FILE = {"type": "string", "format": "binary"}


def _body(content: dict[str, Any], **fields: object) -> dict[str, Any]:
    form = {"schema": {"type": "object", "properties": {"image": _FILE, **fields}}}
    return {"requestBody": {"required": True, "content": content | {"multipart/form-data": form}}}


OPENAPI = _body({"application/octet-stream": {"schema": _FILE}})
OPENAPI_WITH_SENTENCES = _body({}, sentences={"type": "array", "items": {"type": "string"}})


class Upload(NamedTuple):
    image: bytes
    sentences: list[str]  # the form's fields of that name


async def read(request: Request) -> Upload:
    """Refuses an oversized body by its header if it has one, and otherwise as it streams in."""
    check_size(int(request.headers.get("content-length", 0)) - _FORM_OVERHEAD)
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        check_size(received - _FORM_OVERHEAD)
        return message

    limited = Request(request.scope, receive)
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return Upload(await limited.body(), [])
    async with limited.form(max_files=1, max_fields=MAX_HITS) as form:
        sentences = [value for value in form.getlist("sentences") if isinstance(value, str)]
        for _, value in form.multi_items():
            if isinstance(value, UploadFile):
                return Upload(await value.read(), sentences)
    raise HTTPException(400, "the form holds no file")
