"""The image in a request: its raw body, or the one file of a multipart form."""

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.types import Message

from raycap.models.images import check_size

_FORM_OVERHEAD = 2**16  # a form's boundaries and headers don't count towards the image's limit

OPENAPI = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
            "multipart/form-data": {
                "schema": {
                    "type": "object",
                    "properties": {"image": {"type": "string", "format": "binary"}},
                }
            },
        },
    }
}


async def read_image(request: Request) -> bytes:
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
        return await limited.body()
    async with limited.form(max_files=1) as form:
        for _, value in form.multi_items():
            if isinstance(value, UploadFile):
                return await value.read()
    raise HTTPException(400, "the form holds no file")
