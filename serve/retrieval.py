"""The routes that search and match."""

import io
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from raycap.models.images import Pixels, thumbnail
from raycap.models.matcher import MAX_HITS, MAX_QUERY, Matcher
from raycap.pipelines.index.search import Answer, Kind, Options, Searcher
from raycap.serve import uploads
from raycap.serve.served import Served
from raycap.serve.workers import Workers

_TRUNCATED = Field(description="Whether the text's end, past 77 tokens, went unread.")
_THUMBNAIL_SIDE = 400


class Count(BaseModel, extra="forbid"):
    top: int = Field(default=10, ge=1, le=MAX_HITS, description="The most hits.")


class ImageQuery(Count):
    find: Kind = Field(default="images", description="Indexed images, or their references.")
    rerank: bool = Field(default=False, description="Let the decoder reorder the best ten.")

    @property
    def options(self) -> Options:
        return Options(self.find, self.top, self.rerank)


class TextQuery(ImageQuery):
    q: str = Field(min_length=1, max_length=MAX_QUERY, description="What to look for, in words.")


class Indexed(BaseModel, extra="forbid"):
    image: str = Field(description="An indexed image, exactly as a hit names it.")


class SimilarQuery(Indexed, Count):
    pass


class Hit(BaseModel):
    image: str
    score: float = Field(description="Higher is better. It compares the hits of one query.")
    caption: str = Field(description="The image's generated caption, or the sentence found.")
    references: list[str] = Field(default=[], description="The captions that it was indexed with.")


class Hits(BaseModel):
    results: list[Hit] = Field(description="Best first.")
    model_version: str = Field(description="The model that built the index.")
    truncated: bool = _TRUNCATED


class Match(BaseModel):
    sentence: str
    score: float
    truncated: bool = _TRUNCATED


class Matches(BaseModel):
    results: list[Match] = Field(description="Best first.")
    model_version: str


class Jpeg(Response):
    media_type = "image/jpeg"


def _hits(answer: Answer) -> Hits:
    results = [Hit(**hit) for hit in answer.hits]
    return Hits(results=results, model_version=answer.model, truncated=answer.truncated)


def _ranked(matcher: Matcher, image: Pixels, sentences: list[str]) -> list[Match]:
    matches = (
        Match(sentence=sentence, score=score, truncated=matcher.cuts(sentence))
        for sentence, score in zip(sentences, matcher.match(image, sentences), strict=True)
    )
    return sorted(matches, key=lambda match: -match.score)


def _small(data: bytes) -> bytes:
    image, file = thumbnail(data, _THUMBNAIL_SIDE), io.BytesIO()
    image.info.clear()  # a photo's comments and other metadata stay on the server
    image.save(file, "jpeg", quality=85)
    return file.getvalue()


def retrieval_routes(workers: Workers, searcher: Searcher) -> APIRouter:
    routes = APIRouter()

    @routes.get("/v1/search")
    async def search_by_text(query: Annotated[TextQuery, Query()]) -> Hits:
        """Search the index with a text."""
        with workers.admitted():
            return _hits(await workers.searches(searcher.by_text, query.q, query.options))

    @routes.post("/v1/search", openapi_extra=uploads.OPENAPI)
    async def search_by_image(
        image: uploads.ImageFile, query: Annotated[ImageQuery, Query()]
    ) -> Hits:
        """Search the index with an image."""
        with workers.admitted():
            pixels = await workers.decode(image)
            return _hits(await workers.searches(searcher.by_image, pixels, query.options))

    @routes.get("/v1/similar")
    async def similar(query: Annotated[SimilarQuery, Query()]) -> Hits:
        """Find the images that are most like an indexed one."""
        with workers.admitted():
            return _hits(await workers.searches(searcher.like, query.image, query.top))

    @routes.get("/v1/thumbnail", response_class=Jpeg)
    async def show_thumbnail(query: Annotated[Indexed, Query()]) -> Jpeg:
        """Get a small JPEG of an indexed image."""
        with workers.admitted():
            small = await workers.thumbnails(lambda: _small(searcher.read(query.image)))
        return Jpeg(small, headers={"Cache-Control": "private, max-age=300"})

    @routes.post("/v1/match", openapi_extra=uploads.OPENAPI_WITH_SENTENCES)
    async def match(request: Request, form: uploads.ImageForm) -> Matches:
        """Rank sentences by how well they describe an image."""
        form.allow("sentences")
        served: Served = request.state.served
        with workers.admitted():
            pixels, sentences = await workers.decode(form.image), form.fields.getlist("sentences")
            results = await workers.matches(_ranked, served.matcher, pixels, sentences)
        return Matches(results=results, model_version=served.version)

    return routes
