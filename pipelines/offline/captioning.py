"""Captions any number of images, into a resumable Parquet folder or as a stream of rows."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raycap.models.errors import RaycapError
from raycap.pipelines import patience, storage
from raycap.pipelines.entries import Entry
from raycap.pipelines.lease import lease
from raycap.pipelines.offline import exports
from raycap.pipelines.offline.inputs import Inputs
from raycap.pipelines.offline.job import Job
from raycap.pipelines.offline.parts import Parts
from raycap.pipelines.stage import Worker, process

if TYPE_CHECKING:
    from raycap.pipelines.catalogue import Model

log = logging.getLogger(__name__)

_OWN = {"image", "caption", "score", "alternatives", "embedding", "error", "model_version", "stamp"}


@dataclass(frozen=True)
class Method:
    """What makes the rows."""

    model: str
    start: Callable[[], Worker]
    settings: dict[str, Any] = field(default_factory=dict)  # all else that they depend on

    @staticmethod
    def of(model: Model, embedding: bool = False, seed: int | None = None) -> Method:
        from raycap.pipelines.offline.describer import Describer

        model.bundle.backbone.fetch()
        settings = {"weights": model.digest, "embedding": embedding, "seed": seed}
        start = partial(Describer, model.bundle, embedding, seed)
        return Method(model.name, start, settings | asdict(model.bundle.decoding))


class Captioning:
    def __init__(self, inputs: Inputs, method: Method) -> None:
        self.inputs, self.method = inputs, method
        self.job = Job(partial(process, "Captioning", start=method.start), self._more)

    def rows(self) -> Iterator[dict[str, Any]]:
        """As they are made, which for a few images is in their order. Nothing is stored."""
        with patience.waiting(patience.allowed()):
            for table in self.job.rows(self.inputs):
                yield from table.drop_columns("stamp").to_pylist()

    def write(self, output: str, txt: bool = False, overwrite: bool = False) -> dict[str, Any]:
        """`output` is a Parquet folder, or a file to export from one beside it. `txt` also puts
        each caption beside its image. Gives the summary."""
        output = storage.absolute(output)
        folder = f"{output}.parquet" if exports.is_export(output) else output
        _check_is_ours(folder)
        export = exports.Export(output, folder, overwrite)
        with lease(folder) as check, patience.waiting(patience.allowed()):
            parts = Parts(folder, check)
            self._begin(parts)
            self.job.run(self.inputs, parts)
            earlier = exports.earlier_captions(parts, self.job.ledger) if txt else set()
            parts.drop_superseded(self.job.ledger)
            export.write(parts)
            if txt:
                exports.write_beside(parts, earlier, overwrite)
            storage.write(storage.join(folder, "_SUCCESS"), b"")
        log.info(self.job.describe())
        return {
            "output": output,
            "parquet": folder,
            "model": self.method.model,
        } | self.job.summary()

    def _begin(self, parts: Parts) -> None:
        settings = {"model": self.method.model, **self.method.settings, "keep": self.inputs.keep}
        before = parts.settings() or settings
        if before["model"] != self.method.model:
            raise RaycapError(
                f"{parts.folder} holds captions by {before['model']}, not {self.method.model}. "
                f"Add --model {before['model']} to go on with it, or choose another --output."
            )
        for name, value in settings.items():
            if before.get(name) != value:
                raise RaycapError(
                    f"{parts.folder} was made with {name} {before.get(name)}, not {value}. Use "
                    "the same model and options to go on with it, or choose another --output."
                )
        storage.delete(storage.join(parts.folder, "_SUCCESS"))
        parts.begin(settings)

    def _more(self, block: list[Entry], _: pa.Table) -> dict[str, Any]:
        columns = {"model_version": [self.method.model] * len(block)}
        for n, name in enumerate(self.inputs.keep):
            values = pa.array([entry.kept[n] for entry in block], self.inputs.types[n])
            columns[f"input_{name}" if name.lower() in _OWN else name] = values
        return columns


def _check_is_ours(folder: str) -> None:
    if storage.is_file(storage.join(folder, "_job.json")):
        return
    others = (file for file in storage.scan(folder) if file.name != "_lease")
    if storage.is_file(folder) or next(others, None):
        raise RaycapError(
            f"{folder} exists, and is not a raycap job's output. Name a new or empty folder, or a "
            f"file that ends in {', '.join(exports.WRITERS)}."
        )
