"""Keeps an index's sentences in step with its images."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing

import pyarrow as pa

from raycap.models.bundle import Bundle
from raycap.pipelines.columns import embedding_column
from raycap.pipelines.index.tables import Table, Writer, row_id
from raycap.pipelines.sentences import sentence_blocks

_AT_ONCE = 200_000  # sentences. The rest wait in a temporary file.


def update_sentences(sentences: Writer, images: Table, bundle: Bundle) -> None:
    """Each distinct sentence once: the references, or the caption of an image that has none."""
    with closing(sqlite3.connect("")) as db:
        db.execute("CREATE TABLE s (sentence TEXT PRIMARY KEY, was, now) WITHOUT ROWID")
        db.executemany("INSERT INTO s VALUES (?, ?, NULL)", sentences.read("caption", "image"))
        db.executemany(
            "INSERT INTO s VALUES (?, NULL, ?) ON CONFLICT DO UPDATE SET now = excluded.now "
            "WHERE now IS NULL OR excluded.now < now",
            (
                (sentence, image)
                for image, caption, references in images.read("image", "caption", "references")
                for sentence in references or [caption]
            ),
        )

        def runs(condition: str) -> Iterator[dict[str, str]]:
            """Sentences, each with one image that it describes."""
            rows = db.execute(f"SELECT sentence, now FROM s WHERE {condition}")
            return iter(lambda: dict(rows.fetchmany(_AT_ONCE)), {})

        sentences.delete(row_id(sentence) for run in runs("now IS NULL") for sentence in run)
        for run in runs("was != now"):
            sentences.amend([{"id": row_id(text), "image": image} for text, image in run.items()])
        for run in runs("was IS NULL"):
            sentences.add(
                pa.table(
                    {
                        "id": list(map(row_id, texts)),
                        "image": [run[text] for text in texts],
                        "caption": texts,
                        "embedding": embedding_column(bundle.head.embed_sentences(vectors)),
                    }
                )
                for texts, vectors in sentence_blocks(run)
            )
