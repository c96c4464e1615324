"""The one inference object, behind the command line, the server and the MLflow model."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from raycap.models.batches import decode_batches
from raycap.models.bundle import STARTER, Bundle
from raycap.models.decoding import Decoding
from raycap.models.encoders import Encoder, Features
from raycap.models.errors import ImageError
from raycap.models.gaze import gaze
from raycap.models.hardware import Hardware
from raycap.models.images import Pixels
from raycap.models.replay import ReplayedSearch
from raycap.models.search import search

BATCH = 128  # images searched together


@dataclass(frozen=True)
class Caption:
    text: str
    score: float  # its log-probability under the length penalty: at most 0, and higher is surer
    alternatives: Sequence["Caption"] = ()  # the next best, up to `Decoding.top` in all


class FeatureCaptioner:
    """Captions features that are already in the bundle's basis, without loading a CNN."""

    def __init__(self, bundle: Bundle, hardware: Hardware) -> None:
        self.bundle, self.hardware = bundle, hardware
        self.decoder = deepcopy(bundle.decoder).to(hardware.device, hardware.dtype).eval()
        self._replayed = ReplayedSearch(self.decoder, bundle.decoding)

    @torch.inference_mode()
    def __call__(self, features: Features, decoding: Decoding | None = None) -> list[Caption]:
        decoding = decoding or self.bundle.decoding
        features = features.to(self.hardware.device, self.hardware.dtype)
        if features.grid.is_cuda and decoding == self.bundle.decoding and not decoding.temperature:
            found = self._replayed(features)
        else:
            found = search(self.decoder, features, decoding)
        each = zip(found.tokens.tolist(), found.scores.tolist(), strict=True)
        return [self._caption(sentences, scores, decoding.top) for sentences, scores in each]

    @torch.inference_mode()
    def attention(self, image: Features, caption: str) -> list[tuple[str, Tensor]] | None:
        """Each word, with its weight on each of one image's regions. None without attention."""
        image, vocabulary = (
            image.to(self.hardware.device, self.hardware.dtype),
            self.bundle.vocabulary,
        )
        maps = gaze(self.decoder, image, vocabulary.encode_batch([[caption]]).to(image.grid.device))
        if maps is None:
            return None
        return list(zip(vocabulary.split(caption), maps[0, :-1].float().cpu(), strict=True))

    def _caption(self, sentences: list[list[int]], scores: list[float], top: int) -> Caption:
        distinct: dict[str, float] = {}
        for text, score in zip(map(self.bundle.vocabulary.decode, sentences), scores, strict=True):
            if score > -inf or not distinct:
                distinct.setdefault(text, score)
            if len(distinct) == top:
                break
        best, *others = distinct.items()
        return Caption(*best, tuple(Caption(*other) for other in others))


class Captioner:
    def __init__(
        self, bundle: Bundle, encoder: Encoder, caption_features: FeatureCaptioner | None = None
    ) -> None:
        self.bundle, self.encoder = bundle, encoder
        self.basis = bundle.basis.to(encoder.hardware.device)
        self.caption_features = caption_features or FeatureCaptioner(bundle, encoder.hardware)

    @classmethod
    def load(cls, model: Bundle | Path | str = STARTER, hardware: Hardware | None = None) -> Self:
        """From a bundle or its folder, on the best hardware at hand."""
        bundle = model if isinstance(model, Bundle) else Bundle.load(Path(model))
        return cls(bundle, bundle.backbone.encoder(hardware or Hardware.detect()))

    def caption(self, files: Iterable[bytes]) -> list[Caption | ImageError]:
        """For each file's content, its caption or the reason that it has none."""
        results: list[Caption | ImageError] = []
        for pixels, errors in decode_batches(files, BATCH, self.encoder.hardware.device):
            captions = iter(self.caption_features(self.features(pixels)) if len(pixels) else ())
            results += [error or next(captions) for error in errors]
        return results

    def features(self, images: Tensor | Sequence[Pixels]) -> Features:
        pixels = images if isinstance(images, Tensor) else torch.from_numpy(np.stack(images))
        return self.basis.reduce(self.encoder(pixels))


def as_row(result: Caption | ImageError, alternatives: bool = False) -> dict[str, Any]:
    row: dict[str, Any]
    if isinstance(result, ImageError):
        row, others = {"caption": None, "score": None, "error": str(result)}, []
    else:
        row = {"caption": result.text, "score": result.score, "error": None}
        others = [{"caption": other.text, "score": other.score} for other in result.alternatives]
    return row | {"alternatives": others} if alternatives else row
