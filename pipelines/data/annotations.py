"""What every annotation reader takes and gives."""

from typing import Literal, NamedTuple, Self

from raycap.pipelines.storage import File

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
MAX_CAPTION = 2000  # characters


class Hints(NamedTuple):
    """What the user says of a data set that is kept in an unusual way."""

    image_column: str | None = None
    caption_column: str | None = None
    split_column: str | None = None
    images: str | None = None  # their folder
    split: Split | None = None  # of the images that have none of their own


class DataSet(str):
    """A data set's address, with hints. It goes wherever the plain address does."""

    hints = Hints()

    @classmethod
    def at(cls, address: object, hints: Hints) -> Self:
        data = cls(address)
        data.hints = hints
        return data


def hints_of(data: object) -> Hints:
    return data.hints if isinstance(data, DataSet) else Hints()


class Source(NamedTuple):
    """A file that holds captions."""

    file: File
    label: str  # its name in messages
    split: Split | None  # the one that its path names
    hints: Hints


class Annotation(NamedTuple):
    image: str  # as the file names it
    caption: str
    source: Source
    place: str  # in the file, such as "line 7"
    split: Split | None = None
    number: int | str | None = None  # tells two people's equal sentences from one that is repeated
    id: str | None = None  # what a results file calls the image, if not by its name
    group: str | None = None  # images that share one stay in one split
    origin: str | None = None  # where the photo was published
    file: File | None = None  # the image, where the reader has it at hand

    @property
    def where(self) -> str:
        return f"{self.source.label}, {self.place}"
