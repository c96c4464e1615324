"""Splits as users name them, and splits for data that lacks them."""

import posixpath
import re
from collections.abc import Sequence

from raycap.models.errors import RaycapError
from raycap.pipelines.data.annotations import Split
from raycap.pipelines.fingerprint import digest

_HELD_OUT = 0.1  # for each of val and test
_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FOLDER = re.compile(rf"({'|'.join(_NAMES)})[\W_\d]*(?:images|data|set)?")  # not test_tubes


def assign_split(key: str) -> Split:
    """Depends on nothing but `key`, so adding or removing other images never moves one."""
    position = int(digest(key.encode())[:8], 16) / 16**8
    return "val" if position < _HELD_OUT else "test" if position < 2 * _HELD_OUT else "train"


def parse_split(value: object, label: str, place: str) -> Split | None:
    name = "" if value is None else str(value).strip().lower()
    if name and name not in _NAMES:
        raise RaycapError(f"{label}, {place}: {value!r} is no split. Use train, val or test.")
    return _NAMES.get(name)


def split_of_folder(folder: str) -> Split | None:
    """By the innermost folder with a name such as `train`, `val2017` or `test_images`."""
    matches = map(_FOLDER.fullmatch, reversed(folder.lower().split("/")))
    return next((_NAMES[match[1]] for match in matches if match), None)


def split_of_file(path: str) -> Split | None:
    """By the words of its name, or else by its folder."""
    folder, name = posixpath.split(path)
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    named = {_NAMES[word] for word in map(str.lower, words) if word in _NAMES}
    return named.pop() if len(named) == 1 else split_of_folder(folder)


def divide(splits: Sequence[Split | None]) -> bool:
    """Whether paths that name these splits are the user's way to hold some images out.

    A lone `train` is not: it may be all that there is, or a folder of railways.
    """
    return len(set(splits)) > 1 and bool({"val", "test"} & set(splits))
