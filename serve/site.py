"""The web page, and the API's reference. Neither loads anything from elsewhere."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException
from fastapi.responses import HTMLResponse, Response
from jinja2 import Environment

_FOLDER = Path(__file__).parent / "page"
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def add_pages(api: FastAPI, spec: dict[str, Any]) -> None:
    files = {file.name: file for file in _FOLDER.iterdir() if file.suffix in _TYPES}
    template = Environment(autoescape=True).from_string((_FOLDER / "docs.html").read_text("utf-8"))
    reference = template.render(spec=spec)

    @api.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse((_FOLDER / "index.html").read_bytes())

    @api.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(reference)

    @api.get("/page/{name}", include_in_schema=False)
    async def file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return Response(files[name].read_bytes(), media_type=_TYPES[files[name].suffix])
