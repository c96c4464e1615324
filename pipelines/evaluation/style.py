"""How captions read, whether or not they are true. Shares are on the 0–100 scale."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from raycap.models.words import split_words

_UNFINISHED = "a an the and or of in on at to with by for from into as is are his her their while"
_DANGLING = frozenset(_UNFINISHED.split())


def _repeats_a_phrase(words: Sequence[str]) -> bool:
    """Two words, unless they are as slight as "in a"."""
    pairs = [pair for pair in pairwise(words) if not _DANGLING.issuperset(pair)]
    return len(set(pairs)) < len(pairs)


def style(captions: Sequence[str]) -> dict[str, float]:
    sentences = [split_words(caption) for caption in captions]
    return {
        "distinct": 100 * len(set(map(tuple, sentences))) / len(sentences),
        "words_used": len({word for words in sentences for word in words}),
        "mean_words": fmean(map(len, sentences)),
        "dangling": 100 * fmean(bool(_DANGLING.intersection(words[-1:])) for words in sentences),
        "repeating": 100 * fmean(map(_repeats_a_phrase, sentences)),
    }
