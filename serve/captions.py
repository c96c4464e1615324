"""The routes that caption."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from raycap.models.decoding import MAX_BEAM, MAX_WORDS
from raycap.models.errors import QueryError, RaycapError
from raycap.serve import uploads
from raycap.serve.served import Described, Served
from raycap.serve.workers import Workers


class DecodingOptions(BaseModel, extra="forbid"):
    """One that is left out is the model's own."""

    beam: int | None = Field(default=None, ge=1, le=MAX_BEAM, description="The beam's width.")
    min_words: int | None = Field(default=None, ge=1, le=MAX_WORDS, description="The fewest words.")
    max_words: int | None = Field(default=None, ge=1, le=MAX_WORDS, description="The most words.")
    no_repeat: int | None = Field(
        default=None,
        ge=0,
        le=MAX_WORDS,
        description="No run of this many words comes twice. 0 allows any.",
    )
    length_penalty: float | None = Field(
        default=None, ge=0, le=4, description="Higher favours length."
    )
    temperature: float | None = Field(
        default=None, ge=0, le=10, description="Above 0, sample. Try 0.7."
    )


class CaptionOptions(DecodingOptions):
    top: int = Field(
        default=1, ge=1, le=MAX_BEAM, description="The most captions, the best included."
    )
    attention: bool = Field(
        default=False, description="Also tell where the model looked for each word."
    )


class Alternative(BaseModel):
    caption: str
    score: float = Field(description="Log-probability under the length penalty; at most 0.")


class Look(BaseModel):
    word: str
    weights: list[list[float]] = Field(
        description="7 rows of 7 over the whole upright image, from its top left. They sum to 1."
    )


class Captioned(Alternative):
    model_version: str
    alternatives: list[Alternative] | None = Field(
        default=None, description="The next best, if top is given."
    )
    attention: list[Look] | None = Field(
        default=None,
        description="On request. Empty if the model has none.",
    )


class Generated(BaseModel):
    generated_text: str


def caption_routes(workers: Workers) -> APIRouter:
    routes = APIRouter()

    async def describe(served: Served, image: bytes, options: CaptionOptions) -> Described:
        try:
            given = options.model_dump(exclude={"attention"})
            decoding = served.matcher.bundle.decoded_with(**given).decoding
        except RaycapError as error:
            raise QueryError(str(error)) from None
        with workers.admitted():
            pixels = await workers.decode(image)
            return await workers.describe((served, decoding, options.attention), pixels)

    @routes.post("/v1/caption", openapi_extra=uploads.OPENAPI, response_model_exclude_none=True)
    async def caption(
        request: Request, image: uploads.ImageFile, options: Annotated[CaptionOptions, Query()]
    ) -> Captioned:
        """Describe an image in a sentence."""
        served: Served = request.state.served
        best, attention = await describe(served, image, options)
        answer = Captioned(caption=best.text, score=best.score, model_version=served.version)
        if "top" in request.query_params:
            others = best.alternatives
            answer.alternatives = [Alternative(caption=c.text, score=c.score) for c in others]
        if options.attention:
            answer.attention = [
                Look(word=word, weights=weights.double().round(decimals=4).view(7, 7).tolist())
                for word, weights in attention or ()
            ]
        return answer

    @routes.post("/v1/image-to-text", openapi_extra=uploads.OPENAPI)
    async def image_to_text(
        request: Request, image: uploads.ImageFile, options: Annotated[DecodingOptions, Query()]
    ) -> list[Generated]:
        """Describe an image, as Hugging Face's InferenceClient expects."""
        best, _ = await describe(request.state.served, image, CaptionOptions(**dict(options)))
        return [Generated(generated_text=best.text)]

    return routes
