"""What every annotation reader gives."""

from typing import Literal, NamedTuple

from raycap.models.errors import RaycapError
from raycap.pipelines import storage

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
MAX_CAPTION = 2000  # characters


class Annotation(NamedTuple):
    image: str  # as the file names it
    caption: str
    where: str  # the file and the place in it, for messages
    split: Split | None = None
    group: str | None = None  # images that share one stay in one split
    id: str | None = None  # what a results file calls the image
    origin: str | None = None  # where the photo was published


def read_text(address: str) -> str:
    try:
        return storage.read(address).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise RaycapError(
            f"{address} is not UTF-8 text (at byte {error.start}). Save it as UTF-8."
        ) from None
