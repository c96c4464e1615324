"""One version of the model, loaded and warm."""

import pickle
from math import isfinite
from typing import NamedTuple

import numpy as np
from torch import Tensor

from raycap.models.captioner import Caption
from raycap.models.decoding import Decoding
from raycap.models.errors import RaycapError
from raycap.models.images import SIDE, Pixels
from raycap.models.matcher import Matcher
from raycap.serve.keeper import Release

BATCH = 16
BLANK: Pixels = np.zeros((SIDE, SIDE, 3), np.uint8)


class Described(NamedTuple):
    caption: Caption
    attention: list[tuple[str, Tensor]] | None


class Served:
    def __init__(self, release: Release) -> None:
        self.version, self.matcher = release.version, Matcher(pickle.loads(release.bundle))
        cnn, decoding = self.matcher.captioner.encoder, self.matcher.bundle.decoding
        # On a CPU, the CNN packs its weights anew for each size of batch.
        for size in range(1, min(cnn.batch_size, BATCH) + 1):
            if not isfinite(self.describe([BLANK] * size, decoding, False)[0].caption.score):
                raise RaycapError("Its weights give no caption.")

    def describe(
        self, images: list[Pixels], decoding: Decoding, attention: bool
    ) -> list[Described]:
        features, captioner = self.matcher.captioner.features(images), self.matcher.caption_features
        return [
            Described(c, captioner.attention(features.take([n]), c.text) if attention else None)
            for n, c in enumerate(captioner(features, decoding))
        ]
