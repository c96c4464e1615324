"""What self-critical training rewards: CIDEr-D, over words and the end of the sentence.

Counting the end is what keeps a model from stopping at "with a". pycocoevalcap's scorer can't
serve here: it takes its word weights from the batch that it is given, and is several times slower.
"""

from collections import Counter
from collections.abc import Sequence
from math import exp, log, sqrt
from typing import NamedTuple

Sentence = Sequence[str]
_Gram = tuple[str, ...]

_LONGEST = 4
_SIGMA = 6.0  # of the penalty for a length that differs
_END = "<end>"


def _grams(sentence: Sentence) -> Counter[_Gram]:
    words = (*sentence, _END)
    sizes = range(1, _LONGEST + 1)
    return Counter(words[at : at + n] for n in sizes for at in range(len(words) - n + 1))


class _Vector(NamedTuple):
    weights: dict[_Gram, float]
    norms: dict[int, float]  # by the n-grams' size
    length: int


class CiderReward:
    def __init__(self, corpus: Sequence[Sequence[Sentence]]) -> None:
        """corpus: each image's references, which tell how rare an n-gram is."""
        images = Counter(gram for own in corpus for gram in set().union(*map(_grams, own)))
        self.rarest = log(len(corpus))
        self.rarity = {gram: self.rarest - log(n) for gram, n in images.items() if n > 1}

    def __call__(
        self, sentences: Sequence[Sentence], references: Sequence[Sentence]
    ) -> list[float]:
        """For some sentences about one image, on pycocoevalcap's scale of 0 to 10."""
        others = list(map(self._vector, references))
        return [
            10 * sum(_similarity(vector, other) for other in others) / (_LONGEST * len(others))
            for vector in map(self._vector, sentences)
        ]

    def _vector(self, sentence: Sentence) -> _Vector:
        weights = {g: n * self.rarity.get(g, self.rarest) for g, n in _grams(sentence).items()}
        squares = dict.fromkeys(range(1, _LONGEST + 1), 0.0)
        for gram, weight in weights.items():
            squares[len(gram)] += weight**2
        return _Vector(weights, {n: sqrt(s) or 1.0 for n, s in squares.items()}, len(sentence))


def _similarity(ours: _Vector, theirs: _Vector) -> float:
    cosines = 0.0
    for gram in ours.weights.keys() & theirs.weights.keys():
        clipped = min(ours.weights[gram], theirs.weights[gram]) * theirs.weights[gram]
        cosines += clipped / (ours.norms[len(gram)] * theirs.norms[len(gram)])
    return cosines * exp(-((ours.length - theirs.length) ** 2) / (2 * _SIGMA**2))
