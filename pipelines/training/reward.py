"""What self-critical training rewards: CIDEr-D and BLEU-4, over words and the end of the sentence.

Counting the end is what keeps a model from stopping at "with a". pycocoevalcap's scorers can't
serve here: its CIDEr weighs words by the batch that it is given, and both are several times slower.
"""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from math import exp, log, sqrt
from operator import or_
from statistics import geometric_mean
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


def bleu_rewards(sentences: Sequence[Sentence], references: Sequence[Sentence]) -> list[float]:
    """Each sentence's BLEU-4, from 0 to 1. Half a match is added, or most would score 0."""
    allowed = reduce(or_, map(_grams, references))
    scores = []
    for sentence in sentences:
        matches = [0.5] * _LONGEST
        for gram, n in (_grams(sentence) & allowed).items():
            matches[len(gram) - 1] += n
        length = len(sentence) + 1
        precisions = (found / (max(length - n, 0) + 0.5) for n, found in enumerate(matches))
        _, closest = min((abs(len(r) - len(sentence)), len(r) + 1) for r in references)
        scores.append(geometric_mean(precisions) * exp(min(0, 1 - closest / length)))
    return scores
