"""The one inference object, behind the command line, the server and the MLflow model."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from raycap.models.bundle import Bundle
from raycap.models.encoders import Encoder, Features, load_cnn
from raycap.models.errors import ImageError
from raycap.models.hardware import Hardware
from raycap.models.images import Pixels, try_decode
from raycap.models.search import beam_search

_BATCH = 128  # images searched together


@dataclass(frozen=True)
class Caption:
    text: str
    score: float  # its log-probability under the length penalty: at most 0, and higher is surer


class FeatureCaptioner:
    """Captions features that are already in the bundle's basis, without loading a CNN."""

    def __init__(self, bundle: Bundle, hardware: Hardware) -> None:
        self.bundle, self.hardware = bundle, hardware
        self.decoder = deepcopy(bundle.decoder).to(hardware.device, hardware.dtype).eval()

    def __call__(self, features: Features) -> list[Caption]:
        features = features.to(self.hardware.device, self.hardware.dtype)
        best = beam_search(self.decoder, features, self.bundle.decoding)
        texts = map(self.bundle.vocabulary.decode, best.tokens.tolist())
        return list(map(Caption, texts, best.scores.tolist()))


class Captioner:
    def __init__(self, bundle: Bundle, encoder: Encoder) -> None:
        self.bundle, self.encoder = bundle, encoder
        self.basis = bundle.basis.to(encoder.hardware.device)
        self.caption_features = FeatureCaptioner(bundle, encoder.hardware)

    @classmethod
    def load(cls, model: Bundle | Path | str, hardware: Hardware | None = None) -> Self:
        """From a bundle or its folder, on the best hardware at hand."""
        bundle = model if isinstance(model, Bundle) else Bundle.load(Path(model))
        cnn = load_cnn(bundle.encoder, bundle.encoder_weights)
        return cls(bundle, Encoder(bundle.encoder, cnn, hardware or Hardware.detect()))

    def caption(self, files: Sequence[bytes]) -> list[Caption | ImageError]:
        """For each file's content, its caption or the reason that it has none."""
        batches = (files[start : start + _BATCH] for start in range(0, len(files), _BATCH))
        return [r for batch in batches for r in self.caption_decoded(list(map(try_decode, batch)))]

    def caption_decoded(self, images: Sequence[Pixels | ImageError]) -> list[Caption | ImageError]:
        captions = iter(self.caption_pixels([i for i in images if not isinstance(i, ImageError)]))
        return [image if isinstance(image, ImageError) else next(captions) for image in images]

    def caption_pixels(self, images: Sequence[Pixels]) -> list[Caption]:
        if not images:
            return []
        features = self.encoder(torch.from_numpy(np.stack(images)))
        return self.caption_features(self.basis.reduce(features))


def as_row(result: Caption | ImageError) -> dict[str, str | float | None]:
    if isinstance(result, ImageError):
        return {"caption": None, "score": None, "error": str(result)}
    return {"caption": result.text, "score": result.score, "error": None}
