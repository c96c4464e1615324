"""Ray Data actors make the index's rows, from images or from their stored features."""

from collections.abc import Iterable, Mapping
from functools import partial

import pyarrow as pa

from raycap.models.bundle import Bundle
from raycap.models.matcher import Matcher, summarised
from raycap.pipelines.columns import column_of, embedding_column, features_of, pixels_of
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.entries import LOADED, Entry
from raycap.pipelines.loading import StoredFeatures
from raycap.pipelines.progress import progress
from raycap.pipelines.stage import Results, process, side_by_side

_LABEL = "Indexing images"


def from_images(bundle: Bundle, entries: Iterable[Entry]) -> Results:
    bundle.backbone.fetch()
    return process(_LABEL, entries, partial(_Describer, bundle))


def from_features(
    bundle: Bundle, examples: Mapping[str, Example], entries: Iterable[Entry]
) -> Results:
    """For a data set, whose images the CNN has mostly seen. Unreadable ones are left out."""
    from raycap.pipelines.features import ensure_features
    from raycap.pipelines.pool import Loader, through_pool

    wanted = {entry.image: entry for entry in entries}
    if not (own := [examples[image] for image in wanted]):
        return
    stored = ensure_features(own, bundle.backbone, bundle.basis)
    parts, pieces = stored.by_part(own), stored.pieces(own)
    start, loader = partial(_Describer, bundle), Loader(StoredFeatures.read, StoredFeatures.read)
    with progress(_LABEL, len(own)) as advance:
        for piece, made in through_pool(pieces, start, loader, len(pieces)):
            loaded = [{"digest": example.digest} for example in parts[piece.part]]
            block = [wanted[example.image] for example in parts[piece.part]]
            yield block, side_by_side(pa.Table.from_pylist(loaded, LOADED), made)
            advance(len(block))


class _Describer:
    def __init__(self, bundle: Bundle) -> None:
        self.matcher = Matcher(bundle)

    def __call__(self, block: pa.Table) -> pa.Table:
        if "pixels" in block.column_names:
            features = self.matcher.captioner.features(pixels_of(block))
        else:
            features = features_of(block)
        return pa.table(
            {
                "caption": [caption.text for caption in self.matcher.caption_features(features)],
                "embedding": embedding_column(self.matcher.embed_images(features)),
                **{name: column_of(part) for name, part in summarised(features)._asdict().items()},
            }
        )
