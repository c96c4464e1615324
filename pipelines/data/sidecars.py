"""`x.txt` beside `x.jpg`, with a caption on each line."""

import posixpath
from collections.abc import Iterator, Sequence

from raycap.models.errors import RaycapError
from raycap.pipelines.data.annotations import Annotation, Source
from raycap.pipelines.data.paths import is_image, stem
from raycap.pipelines.data.text import read_text
from raycap.pipelines.data.threads import in_threads
from raycap.pipelines.storage import File

SUFFIXES = (".txt", ".caption")


class Pairs:
    """Which images a file in `folder` is named after, among the `files` under `root`."""

    def __init__(self, folder: str, root: str, files: Sequence[File]) -> None:
        self._images: dict[str, list[File]] = {}
        for file in files:
            if is_image(file.address):
                self._images.setdefault(folder + stem(file.address[len(root) :]), []).append(file)

    def images(self, file: File) -> list[File]:
        name = file.address.rpartition(".")[0]
        found = self._images.get(stem(name), [])
        if is_image(name):  # x.jpg.txt
            return [image for image in found if image.name == posixpath.basename(name)]
        return found


def read(sources: Sequence[Source], pairs: Pairs) -> Iterator[Annotation]:
    texts = in_threads("Reading captions", lambda own: read_text(own.file.address), sources)
    for source, text in zip(sources, texts, strict=True):
        images = pairs.images(source.file)
        if len(images) > 1:
            raise RaycapError(
                f"{source.file.address} could describe {images[0].name} or {images[1].name}. "
                f"Rename it to {images[0].name}.txt, or remove one image."
            )
        image = next(iter(images), None)
        name = image.name if image else f"an image for {source.file.name}"
        for number, line in caption_lines(text):
            yield Annotation(name, line, source, f"line {number}", source.split, file=image)


def caption_lines(text: str) -> list[tuple[int, str]]:
    """A text without any gives one blank caption, so that it is accounted for."""
    return [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()] or [(1, "")]
