"""Brings an index up to date with some images, doing only what has changed.

New rows gather in a resumable job's folder, and go into the tables when all are there.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import pyarrow as pa

from raycap.models.errors import RaycapError
from raycap.pipelines import patience, settings, storage
from raycap.pipelines.catalogue import Model, load_model
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.entries import Entry
from raycap.pipelines.index import rows
from raycap.pipelines.index.inputs import CaptionedInputs
from raycap.pipelines.index.sentences import update_sentences
from raycap.pipelines.index.store import Edition, Index
from raycap.pipelines.index.tables import SCHEMAS, Reader, Writer, row_id
from raycap.pipelines.lease import lease
from raycap.pipelines.offline.inputs import file_entry
from raycap.pipelines.offline.job import Job, Work
from raycap.pipelines.offline.parts import Parts
from raycap.pipelines.storage import File

log = logging.getLogger(__name__)

_INDEXED = -1  # to the ledger, the table is the oldest part


def index_images(
    index: Index,
    inputs: Sequence[str],
    model: Model | None = None,
    model_name: str = settings.MODEL_NAME,
    prune: bool = False,
    rebuild: bool = False,
    image_column: str | None = None,
) -> dict[str, Any]:
    """By default with the index's own model, or for a new one with the champion."""
    images = CaptionedInputs(inputs, image_column)
    with lease(index.address) as check:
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
        update = _Update(index, edition, model, partial(rows.from_images, model.bundle), check)
        folders = [storage.join(address, "") for address in images.addresses if prune]
        return update.run(images, images.references, folders)


def index_data_set(index: Index, examples: Sequence[Example], model: Model) -> dict[str, Any]:
    """The index moves to `model`, unless it holds other images that would then be lost."""
    by_image = {example.image: example for example in examples}
    with lease(index.address, wait=True) as check:
        edition = index.edition()
        if edition and edition.model_digest != model.digest:
            if all(
                image in by_image for (image,) in Reader(index, edition, "images").read("image")
            ):
                edition = None
            else:
                log.info(
                    f"The index holds other images too, so it keeps {edition.model}. "
                    f"`raycap index INPUT… --rebuild` makes it afresh with {model.name}."
                )
                model = index.model(edition)
        work = partial(rows.from_features, model.bundle, by_image)
        references = {example.image: example.captions for example in examples}
        return _Update(index, edition, model, work, check).run(map(_entry, examples), references)


def _entry(example: Example) -> Entry:
    if example.modified is None:
        return Entry(example.image)
    return file_entry(File(example.image, example.size, example.modified))


class _Update:
    def __init__(
        self,
        index: Index,
        edition: Edition | None,
        model: Model,
        work: Work,
        check_lease: Callable[[], None],
    ) -> None:
        """It goes on from `edition`, or without one from nothing."""
        self.index, self.edition, self.model, self.check_lease = index, edition, model, check_lease
        self.job = Job(work, lambda _, made: {"digest": made["digest"]})
        self.had: dict[str, tuple[str, list[str]]] = {}  # digest and references, where it has any
        self.added = 0

    def run(
        self,
        entries: Iterable[Entry],
        references: Mapping[str, list[str]],
        prune: Sequence[str] = (),
    ) -> dict[str, Any]:
        ledger = self.job.ledger
        with patience.waiting(patience.allowed()):
            parts = self._pending()
            ledger.record(_INDEXED, self._indexed())
            self.job.run(entries, parts)
            if self.job.failed:
                log.warning(self.job.describe())
            if self.job.failed == self.job.summary()["images"] > 0:
                raise RaycapError("None of the images can be read, so the index is as it was.")
            removed = sum(map(ledger.drop_unlisted, prune))
            if self.edition is None:
                ledger.drop_unlisted("")  # what an earlier attempt did for other inputs
            parts.drop_superseded(ledger)
            counts = self._publish(parts, references)
            storage.delete_folder(parts.folder)
        summary = {"index": self.index.address, "model": self.model.name, **counts}
        summary |= {"added": self.added, "removed": removed, "failed": self.job.failed}
        log.info(
            "The index has {images:,} images: {added:,} added, {removed:,} removed.".format(
                **summary
            )
        )
        return summary

    def _pending(self) -> Parts:
        """What an interrupted update of this very edition has done."""
        own = {"model": self.model.digest, "after": self.edition and asdict(self.edition)}
        if Parts(self.index.pending).settings() not in (None, own):
            storage.delete_folder(self.index.pending)
        parts = Parts(self.index.pending, self.check_lease)
        parts.begin(own)
        return parts

    def _indexed(self) -> Iterator[tuple[str, str | None, bool]]:
        if self.edition:
            table = Reader(self.index, self.edition, "images")
            for image, stamp, digest, texts in table.read("image", "stamp", "digest", "references"):
                if texts:
                    self.had[image] = digest, texts
                yield image, stamp, False

    def _publish(self, parts: Parts, references: Mapping[str, list[str]]) -> dict[str, int]:
        self.check_lease()
        writers = {name: Writer(self.index, self.edition, name) for name in SCHEMAS}
        images = writers["images"]
        images.delete(map(row_id, self.job.ledger.superseded(_INDEXED)))
        images.amend(
            [
                {"id": row_id(image), "references": texts}
                for image, texts in (references.items() if self.edition else ())
                if texts != self.had.get(image, ("", []))[1]
            ]
        )
        images.add(self._rows(table, references) for table in parts.read())
        update_sentences(writers["sentences"], images, self.model.bundle)

        if self.edition is None:
            self.index.keep_model(self.model)
        published = self.index.edition()
        versions = {name: writer.finish(published) for name, writer in writers.items()}
        self.check_lease()
        self.index.publish(Edition(self.model.name, self.model.digest, versions))
        return {name: writer.count() for name, writer in writers.items()}

    def _rows(self, table: pa.Table, references: Mapping[str, list[str]]) -> pa.Table:
        """The same picture, without references this time, keeps those that it had."""

        def texts(image: str, digest: str) -> list[str]:
            before, had = self.had.get(image, ("", []))
            return references.get(image) or (had if digest == before else [])

        table = table.filter(table["error"].is_null())
        self.added += len(table)
        images, digests = table["image"].to_pylist(), table["digest"].to_pylist()
        table = table.append_column("id", pa.array(map(row_id, images), pa.string()))
        own = pa.array(map(texts, images, digests, strict=True), pa.list_(pa.string()))
        return table.append_column("references", own)
