"""The images to index, and their reference captions where a data set gives them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from raycap.pipelines import containers, storage
from raycap.pipelines.data.layout import NoCaptionsError, may_hold_captions
from raycap.pipelines.data.prepare import captioned_files
from raycap.pipelines.entries import Entry
from raycap.pipelines.offline.inputs import Inputs, file_entry
from raycap.pipelines.storage import File


class CaptionedInputs(Inputs):
    """All that `caption` takes, and annotation files."""

    def __init__(self, given: Sequence[str], image_column: str | None = None) -> None:
        super().__init__(given, image_column)
        self.references: dict[str, list[str]] = {}  # whole once every entry has come
        self._annotated = False

    def at(self, address: str) -> Iterator[Entry]:
        named = storage.is_file(address)
        files = self._read_captions(address) if named and may_hold_captions(address) else []
        if files and not containers.split(files[0].address)[1]:
            yield from map(file_entry, files)
            return
        self._annotated = False
        yield from super().at(address)
        if self._annotated and next(storage.scan(address), None):  # a folder, and not a glob
            self._read_captions(address)

    def in_file(self, file: File, meant: bool) -> Iterable[Entry]:
        self._annotated = self._annotated or may_hold_captions(file.address)
        return super().in_file(file, meant)

    def _read_captions(self, source: str) -> list[File]:
        with suppress(NoCaptionsError):
            found = captioned_files(source)
            self.references |= {file.address: captions for file, captions in found.items()}
            return list(found)
        return []
