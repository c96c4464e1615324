"""Brings an index up to date with some images, doing only what has changed."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from raycap.models.bundle import Bundle
from raycap.models.errors import RaycapError
from raycap.pipelines import cluster, settings, storage
from raycap.pipelines.catalogue import Model, load_model
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.features import ensure_features
from raycap.pipelines.fingerprint import fingerprint
from raycap.pipelines.index.inputs import find_examples
from raycap.pipelines.index.rows import file_columns, image_rows, row_id, sentence_rows
from raycap.pipelines.index.store import Edition, Index
from raycap.pipelines.index.tables import Reader, Table, Writer

log = logging.getLogger(__name__)


def index_images(
    index: Index,
    inputs: Sequence[str],
    model: Model | None = None,
    model_name: str = settings.MODEL_NAME,
    prune: bool = False,
    rebuild: bool = False,
) -> dict[str, Any]:
    """By default with the index's own model, or for a new one with the champion."""
    with _writing(index):
        edition = None if rebuild else index.edition()
        if edition is None:
            model = model or load_model(model_name=model_name)
        elif model is None or model.digest == edition.model_digest:
            model = index.model(edition)
            log.info("Using %s, which built the index.", model.name)
        else:
            raise RaycapError(
                f"{index.address} was built with {edition.model}, whose vectors can't be mixed "
                f"with those of {model.name}. Add --rebuild, or choose another --index."
            )
        indexed = _indexed(index, edition)
        examples = find_examples(inputs, indexed)
        folders = tuple(storage.join(storage.absolute(given), "") for given in inputs)
        gone = {image for image in indexed if prune and image.startswith(folders)}
        gone -= {example.image for example in examples}
        return _update(index, edition, model, indexed, examples, gone)


def index_data_set(index: Index, examples: Sequence[Example], model: Model) -> dict[str, Any]:
    """The index moves to `model`, unless it holds other images that would then be lost."""
    with _writing(index):
        edition = index.edition()
        indexed = _indexed(index, edition)
        if edition and edition.model_digest != model.digest:
            if indexed.keys() <= {example.image for example in examples}:
                edition, indexed = None, {}
            else:
                log.info(
                    f"The index holds other images too, so it keeps {edition.model}. "
                    f"`raycap index INPUT… --rebuild` makes it afresh with {model.name}."
                )
                model = index.model(edition)
        return _update(index, edition, model, indexed, examples, set())


def _writing(index: Index) -> AbstractContextManager[None]:
    return settings.exclusive(f"index-{fingerprint(index.address)}")


def _indexed(index: Index, edition: Edition | None) -> dict[str, Example]:
    if edition is None:
        return {}
    rows = Reader(index, edition, "images").read(
        "image", "digest", "size", "modified", "references"
    )
    return {
        image: Example(image, digest, size, modified, None, references)
        for image, digest, size, modified, references in rows
    }


def _update(
    index: Index,
    edition: Edition | None,
    model: Model,
    indexed: Mapping[str, Example],
    examples: Sequence[Example],
    gone: set[str],
) -> dict[str, Any]:
    """From `edition`, or without one from nothing."""
    same = [e for e in examples if e.image in indexed and indexed[e.image].digest == e.digest]
    new = [e for e in examples if e.image not in indexed or indexed[e.image].digest != e.digest]
    stale = gone | {example.image for example in new if example.image in indexed}
    amended = [e for e in same if file_columns(e) != file_columns(indexed[e.image])]

    with cluster.connect() if new else nullcontext():  # once, for all three stages
        stored = ensure_features(new, model.bundle.backbone, model.bundle.basis)
        readable = stored.usable(new)
        if new and not (readable or same):
            raise RaycapError("None of the images can be read, so the index is as it was.")
        images, sentences = (Writer(index, edition, name) for name in ("images", "sentences"))
        images.delete(list(map(row_id, stale)))
        images.amend(list(map(file_columns, amended)))
        images.add(image_rows(model.bundle, readable, stored))
        _update_sentences(sentences, images, model.bundle)

    if edition is None:
        index.keep_model(model)
    published = index.edition()
    versions = {writer.name: writer.finish(published) for writer in (images, sentences)}
    index.publish(Edition(model.name, model.digest, versions))
    summary = {
        "index": index.address,
        "model": model.name,
        "images": images.count(),
        "sentences": sentences.count(),
        "added": len(readable),
        "removed": len(gone),
        "failed": len(new) - len(readable),
    }
    log.info(
        "The index has {images:,} images: {added:,} added, {removed:,} removed.".format(**summary)
    )
    return summary


def _update_sentences(sentences: Writer, images: Table, bundle: Bundle) -> None:
    """Each distinct sentence once: the references, or the caption of an image that has none."""
    described: dict[str, str] = {}
    for image, caption, references in images.read("image", "caption", "references"):
        for sentence in references or [caption]:
            described[sentence] = min(image, described.get(sentence, image))
    present = dict(sentences.read("caption", "image"))
    kept = present.keys() & described.keys()
    sentences.delete([row_id(sentence) for sentence in present.keys() - kept])
    sentences.amend(
        [{"id": row_id(s), "image": described[s]} for s in kept if described[s] != present[s]]
    )
    sentences.add(sentence_rows(bundle, {s: described[s] for s in described.keys() - kept}))
