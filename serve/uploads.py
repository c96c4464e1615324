"""The image in a request: its raw body, or the one file of a multipart form."""

from typing import Annotated, Any, NamedTuple

from fastapi import Depends, HTTPException, Request
from starlette.datastructures import ImmutableMultiDict, UploadFile

from raycap.models.matcher import MAX_HITS, MAX_QUERY

_FILE = {"type": "string", "format": "binary", "description": "The image."}
_SENTENCES = {
    "type": "array",
    "description": "In the form, a field for each.",
    "items": {"type": "string", "minLength": 1, "maxLength": MAX_QUERY},
    "minItems": 1,
    "maxItems": MAX_HITS,
}


def _body(content: dict[str, Any], **fields: object) -> dict[str, Any]:
    properties = {"image": _FILE, **fields}
    form = {"schema": {"type": "object", "properties": properties, "required": list(properties)}}
    return {"requestBody": {"required": True, "content": content | {"multipart/form-data": form}}}


OPENAPI = _body({"application/octet-stream": {"schema": _FILE}})
OPENAPI_WITH_SENTENCES = _body({}, sentences=_SENTENCES)


class Form(NamedTuple):
    image: bytes
    fields: ImmutableMultiDict[str, str]

    def allow(self, *names: str) -> None:
        """An option that is sent as a field must not be silently ignored."""
        if others := [name for name in self.fields if name not in names]:
            raise HTTPException(
                400, f"The form has an unknown field, {others[0][:50]!r}. Options go in the URL."
            )


async def _read_form(request: Request) -> Form:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return Form(await request.body(), ImmutableMultiDict())
    async with request.form(max_files=1, max_fields=MAX_HITS) as form:
        fields = [(name, value) for name, value in form.multi_items() if isinstance(value, str)]
        for _, value in form.multi_items():
            if isinstance(value, UploadFile):
                return Form(await value.read(), ImmutableMultiDict(fields))
    raise HTTPException(400, "The form holds no file.")


async def _read_image(request: Request) -> bytes:
    form = await _read_form(request)
    form.allow()
    return form.image


ImageFile = Annotated[bytes, Depends(_read_image)]
ImageForm = Annotated[Form, Depends(_read_form)]
