"""Paths as people write them."""

import unicodedata

from raycap.models.images import SUFFIXES


def normal(path: str) -> str:
    # macOS stores an accent apart from its letter; Windows writes backslashes.
    return unicodedata.normalize("NFC", path).replace("\\", "/").removeprefix("./")


def is_image(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)


def stem(image: str) -> str:
    """The path without an image's suffix."""
    return image.rpartition(".")[0] if is_image(image) else image
