"""How captions read, whether or not they are true. Shares are on the 0–100 scale."""

from collections.abc import Sequence
from statistics import fmean

from raycap.models.words import repeats, split_words

_UNFINISHED = "a an the and or of in on at to with by for from into as is are his her their while"
_DANGLING = frozenset(_UNFINISHED.split())
_PHRASE = 3  # words


def style(captions: Sequence[str]) -> dict[str, float]:
    sentences = [split_words(caption) for caption in captions]
    return {
        "distinct": 100 * len(set(map(tuple, sentences))) / len(sentences),
        "words_used": len({word for words in sentences for word in words}),
        "mean_words": fmean(map(len, sentences)),
        "dangling": 100 * fmean(bool(_DANGLING.intersection(words[-1:])) for words in sentences),
        "repeating": 100 * fmean(repeats(words, _PHRASE) for words in sentences),
    }
