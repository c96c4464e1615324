"""The routes that search and match."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, Field

from raycap.models.images import decode
from raycap.models.matcher import Matcher
from raycap.pipelines.index.search import Answer, Options, Searcher
from raycap.serve import uploads

_TRUNCATED = Field(description="Whether the text's end, past 77 tokens, went unread.")


class Hit(BaseModel):
    image: str
    score: float = Field(description="Higher is better. It compares the hits of one query.")
    caption: str = Field(description="The image's generated caption, or the sentence found.")
    references: list[str] = []


class Hits(BaseModel):
    results: list[Hit]
    model_version: str = Field(description="The model that built the index.")
    truncated: bool = _TRUNCATED


class Match(BaseModel):
    sentence: str
    score: float
    truncated: bool = _TRUNCATED


class Matches(BaseModel):
    results: list[Match]
    model_version: str


def _hits(answer: Answer) -> Hits:
    results = [Hit(**hit) for hit in answer.hits]
    return Hits(results=results, model_version=answer.model, truncated=answer.truncated)


def retrieval_routes(matcher: Matcher, model_version: str, searcher: Searcher) -> APIRouter:
    routes = APIRouter()

    @routes.get("/v1/search")
    def search_by_text(q: str, options: Annotated[Options, Depends()]) -> Hits:
        return _hits(searcher.by_text(q, options))

    @routes.post("/v1/search", openapi_extra=uploads.OPENAPI)
    async def search_by_image(request: Request, options: Annotated[Options, Depends()]) -> Hits:
        image = (await uploads.read(request)).image
        return _hits(await asyncio.to_thread(lambda: searcher.by_image(decode(image), options)))

    def rank(upload: uploads.Upload) -> list[Match]:
        scores = matcher.match(decode(upload.image), upload.sentences)
        matches = (
            Match(sentence=sentence, score=score, truncated=matcher.cuts(sentence))
            for sentence, score in zip(upload.sentences, scores, strict=True)
        )
        return sorted(matches, key=lambda match: -match.score)

    @routes.post("/v1/match", openapi_extra=uploads.OPENAPI_WITH_SENTENCES)
    async def match(request: Request) -> Matches:
        results = await asyncio.to_thread(rank, await uploads.read(request))
        return Matches(results=results, model_version=model_version)

    return routes
