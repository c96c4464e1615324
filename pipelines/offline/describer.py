"""The actor that captions: loaded images in, a row for each out."""

from collections.abc import Sequence

import pyarrow as pa
import torch

from raycap.models.bundle import Bundle
from raycap.models.captioner import Caption, Captioner, as_row
from raycap.pipelines.columns import embedding_column, pixels_of
from raycap.pipelines.fingerprint import fingerprint

_CAPTION = {"caption": pa.string(), "score": pa.float64()}
_ALTERNATIVES = {"alternatives": pa.list_(pa.struct(_CAPTION))}


class Describer:
    def __init__(self, bundle: Bundle, embedding: bool = False, seed: int | None = None) -> None:
        self.captioner, self.embedding, self.seed = Captioner.load(bundle), embedding, seed

    @torch.inference_mode()
    def __call__(self, images: pa.Table) -> pa.Table:
        if self.seed is not None:  # by the block, as any actor may get it
            torch.manual_seed(int(fingerprint(self.seed, images["digest"].to_pylist()), 16))
        bundle = self.captioner.bundle
        features = self.captioner.features(pixels_of(images))
        rows = _table(self.captioner.caption_features(features), bundle.decoding.top > 1)
        if not self.embedding:
            return rows
        vectors = embedding_column(bundle.head.image(features.vector.cpu()))
        return rows.append_column("embedding", vectors)


def _table(captions: Sequence[Caption], alternatives: bool) -> pa.Table:
    schema = pa.schema(_CAPTION | _ALTERNATIVES if alternatives else _CAPTION)
    return pa.Table.from_pylist([as_row(caption, alternatives) for caption in captions], schema)
