"""The HTTP routes, apart from Ray Serve."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from raycap.models.captioner import Caption
from raycap.models.errors import ImageError, ImageTooLargeError
from raycap.models.images import Pixels, decode
from raycap.serve import uploads


class Captioned(BaseModel):
    caption: str
    score: float = Field(description="Log-probability under the length penalty; at most 0.")
    model_version: str


class Health(BaseModel):
    status: str = "ok"
    model_version: str


class Refusal(BaseModel):
    detail: str


def build_api(caption: Callable[[Pixels], Awaitable[Caption]], model_version: str) -> FastAPI:
    api = FastAPI(title="raycap", version=version("raycap"), redoc_url=None)

    @api.exception_handler(ImageError)
    async def refuse(request: Request, error: ImageError) -> JSONResponse:
        status = 413 if isinstance(error, ImageTooLargeError) else 400
        return JSONResponse({"detail": str(error)}, status)

    @api.post(
        "/v1/caption",
        responses={400: {"model": Refusal}, 413: {"model": Refusal}},
        openapi_extra=uploads.OPENAPI,
    )
    async def caption_image(request: Request) -> Captioned:
        # Decoded before it joins a batch, so that a bad image fails alone.
        result = await caption(await asyncio.to_thread(decode, await uploads.read_image(request)))
        return Captioned(caption=result.text, score=result.score, model_version=model_version)

    @api.get("/healthz")
    async def health() -> Health:
        return Health(model_version=model_version)

    return api
