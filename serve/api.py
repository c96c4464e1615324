"""The HTTP API, apart from Ray Serve."""

import logging
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse

from raycap.models.aicrl import AttentionDecoder
from raycap.models.errors import ImageError, ImageTooLargeError, QueryError, RaycapError
from raycap.models.images import MAX_BYTES
from raycap.pipelines.index.search import NotIndexedError, Searcher
from raycap.pipelines.index.store import NoIndexError
from raycap.serve.access import Access
from raycap.serve.bodies import BodyLimits
from raycap.serve.captions import caption_routes
from raycap.serve.gate import OPEN, Gate
from raycap.serve.refusals import BusyError, refusal
from raycap.serve.retrieval import retrieval_routes
from raycap.serve.rollout import Rollout
from raycap.serve.served import Served
from raycap.serve.site import add_pages
from raycap.serve.workers import Workers

log = logging.getLogger(__name__)

_DESCRIPTION = (
    "Captions and searches images. An image is the request's body, or a form's one file. "
    "Options go in the URL. The header X-Model-Version names the version that is being served. "
    "An error is JSON, with its cause under detail."
)
# Each kind's status, and what is said instead where its own message could name a path or a host.
_REFUSALS: dict[type[Exception], tuple[int, str | None]] = {
    ImageError: (400, None),
    QueryError: (400, None),
    ClientDisconnect: (400, "The request ended early."),
    NotIndexedError: (404, None),
    NoIndexError: (404, "There is no index yet. `raycap index` makes one."),
    ImageTooLargeError: (413, None),
    BusyError: (503, None),
    RaycapError: (503, "The server can't load a model or index that this needs. Its log says why."),
    OSError: (503, "The server can't reach something that this needs. Its log says what."),
}


class Health(BaseModel):
    status: str = "ok"
    model_version: str


class ModelCard(BaseModel):
    model_version: str
    encoder: str
    recipe: str | None
    parameters: int = Field(description="The decoder's.")
    words: int = Field(description="How many it knows.")
    attention: bool = Field(description="Whether it can tell where it looked.")
    decoding: dict[str, int | float] = Field(description="The options that it uses by default.")


class Refusal(BaseModel):
    detail: str = Field(description="The cause.")


def build_api(rollout: Rollout, searcher: Searcher, access: Access) -> FastAPI:
    api = FastAPI(
        title="raycap",
        description=_DESCRIPTION,
        version=version("raycap"),
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        responses={
            "4XX": _refused("The request is wrong, or lacks the API key."),
            "503": _refused("Try again after the seconds in the header Retry-After."),
        },
    )
    workers = Workers(lambda size: rollout.batches.append(size))
    api.include_router(caption_routes(workers))
    api.include_router(retrieval_routes(workers, searcher))

    @api.get("/v1/model")
    async def model(request: Request) -> ModelCard:
        """Describe the model in use."""
        served: Served = request.state.served
        bundle = served.matcher.bundle
        return ModelCard(
            model_version=served.version,
            encoder=bundle.backbone.name,
            recipe=bundle.recipe.get("name"),
            parameters=bundle.parameters,
            words=len(bundle.vocabulary.words),
            attention=isinstance(bundle.decoder, AttentionDecoder),
            decoding=asdict(bundle.decoding),
        )

    @api.get("/healthz")
    async def health(request: Request) -> Health:
        """Tell that a warm replica is ready."""
        return Health(model_version=request.state.served.version)

    @api.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Get all replicas' metrics, for Prometheus."""
        return Response(await rollout.metrics(), media_type=CONTENT_TYPE_LATEST)

    spec = api.openapi()
    _describe_access(spec, access)
    vars(api)["openapi"] = lambda: spec
    add_pages(api, spec)
    for kind in _REFUSALS:
        api.add_exception_handler(kind, _refuse)
    api.exception_handler(RequestValidationError)(_refuse_parameter)
    api.add_middleware(BodyLimits, together=8 * MAX_BYTES)
    api.add_middleware(Gate, rollout, access, set(spec["paths"]))
    return api


def _refused(description: str) -> dict[str, Any]:
    schema = Refusal.model_json_schema()
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _describe_access(spec: dict[str, Any], access: Access) -> None:
    if access.key_hash:
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path in spec["paths"].keys() - OPEN:
            for operation in spec["paths"][path].values():
                operation["security"] = [{"key": []}]


async def _refuse(request: Request, error: Exception) -> Response:
    status, instead = next(_REFUSALS[kind] for kind in type(error).__mro__ if kind in _REFUSALS)
    if status == 503 and instead:
        log.warning("Can't answer %s: %s", request.url.path, error)
    return refusal(status, instead or error)


async def _refuse_parameter(request: Request, error: RequestValidationError) -> Response:
    fault = error.errors()[0]
    return refusal(400, f"{fault['loc'][-1]}: {fault['msg']}")
