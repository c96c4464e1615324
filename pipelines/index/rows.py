"""Ray Data actors make the index's rows, from stored features and from sentences."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from raycap.models.bundle import Bundle
from raycap.models.matcher import Matcher, summarised
from raycap.pipelines.columns import column_of, embedding_column, features_of
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.feature_store import FeatureSet
from raycap.pipelines.fingerprint import digest
from raycap.pipelines.loading import StoredFeatures
from raycap.pipelines.pool import map_blocks
from raycap.pipelines.sentences import sentence_blocks


def row_id(key: str) -> str:
    """Of an image's address, or of a sentence."""
    return digest(key.encode())


def file_columns(example: Example) -> dict[str, object]:
    """Those that can change while an image's content stays the same."""
    key = row_id(example.image)
    return {"id": key, "modified": example.modified, "references": example.captions}


def image_rows(
    bundle: Bundle, examples: Sequence[Example], stored: FeatureSet
) -> Iterator[pa.Table]:
    blocks = [
        pa.Table.from_pylist(
            [
                {"image": e.image, "digest": e.digest, "size": e.size, **file_columns(e)}
                | {"part": part, "row": stored.places[e.digest].row}
                for e in own
            ]
        )
        for part, own in stored.by_part(examples).items()
    ]
    return map_blocks("Indexing images", blocks, _Describer, bundle)


def sentence_rows(bundle: Bundle, images: Mapping[str, str]) -> Iterator[pa.Table]:
    """images: for each sentence, one that it describes."""
    for sentences, vectors in sentence_blocks(images):
        yield pa.table(
            {
                "id": list(map(row_id, sentences)),
                "image": [images[sentence] for sentence in sentences],
                "caption": sentences,
                "embedding": embedding_column(bundle.head.embed_sentences(vectors)),
            }
        )


class _Describer:
    def __init__(self, bundle: Bundle) -> None:
        self.matcher = Matcher(bundle)

    def __call__(self, block: pa.Table) -> pa.Table:
        piece = StoredFeatures(
            block["part"][0].as_py(), block["row"].to_pylist(), [[]] * len(block)
        )
        features = features_of(piece.read())
        columns = {
            "caption": pa.array([c.text for c in self.matcher.caption_features(features)]),
            "embedding": embedding_column(self.matcher.embed_images(features)),
            **{name: column_of(part) for name, part in summarised(features)._asdict().items()},
        }
        return pa.table(dict(zip(block.column_names, block.columns, strict=True)) | columns)
