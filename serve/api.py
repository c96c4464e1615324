"""The HTTP routes, apart from Ray Serve."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from raycap.models.captioner import Caption
from raycap.models.errors import ImageError, ImageTooLargeError, QueryError, RaycapError
from raycap.models.images import Pixels, decode
from raycap.models.matcher import Matcher
from raycap.pipelines.index.search import Searcher
from raycap.pipelines.index.store import NoIndexError
from raycap.serve import uploads
from raycap.serve.retrieval import retrieval_routes


class Captioned(BaseModel):
    caption: str
    score: float = Field(description="Log-probability under the length penalty; at most 0.")
    model_version: str


class Health(BaseModel):
    status: str = "ok"
    model_version: str


class Refusal(BaseModel):
    detail: str


def build_api(
    caption: Callable[[Pixels], Awaitable[Caption]],
    model_version: str,
    matcher: Matcher,
    searcher: Searcher,
) -> FastAPI:
    api = FastAPI(
        title="raycap",
        version=version("raycap"),
        redoc_url=None,
        responses={"4XX": {"model": Refusal}},
    )
    api.include_router(retrieval_routes(matcher, model_version, searcher))

    @api.exception_handler(ImageError)
    @api.exception_handler(QueryError)
    async def refuse(request: Request, error: RaycapError) -> JSONResponse:
        status = 413 if isinstance(error, ImageTooLargeError) else 400
        return JSONResponse({"detail": str(error)}, status)

    @api.exception_handler(RequestValidationError)
    async def refuse_parameter(request: Request, error: RequestValidationError) -> JSONResponse:
        fault = error.errors()[0]
        return JSONResponse({"detail": f"{fault['loc'][-1]}: {fault['msg']}"}, 400)

    @api.exception_handler(NoIndexError)
    async def lack_index(request: Request, error: NoIndexError) -> JSONResponse:
        return JSONResponse({"detail": "There is no index yet. `raycap index` makes one."}, 404)

    @api.post("/v1/caption", openapi_extra=uploads.OPENAPI)
    async def caption_image(request: Request) -> Captioned:
        # Decoded before it joins a batch, so that a bad image fails alone.
        result = await caption(await asyncio.to_thread(decode, (await uploads.read(request)).image))
        return Captioned(caption=result.text, score=result.score, model_version=model_version)

    @api.get("/healthz")
    async def health() -> Health:
        return Health(model_version=model_version)

    return api
