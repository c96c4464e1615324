"""pycocoevalcap's scores, on the 0–100 scale.

Its scorers give each image's statistics, and a score is a function of their sum. Any group or
resample of the images is then a product with a row of weights, and nothing is scored twice.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from raycap.pipelines.evaluation import meteor
from raycap.pipelines.evaluation.treebank import treebank

Array = NDArray[np.float64]
References = Sequence[Sequence[str]]

METRICS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "cider")
FEWEST_IMAGES = 2  # CIDEr weighs words by how few images have them, so for one image it is 0


def _tokenize(captions: Sequence[str], references: References) -> list[tuple[str, list[str]]]:
    pairs = zip(captions, references, strict=True)
    return [(treebank(caption), [treebank(text) for text in own]) for caption, own in pairs]


def _ciders(pairs: Sequence[tuple[str, list[str]]]) -> Array:
    references = {n: own for n, (_, own) in enumerate(pairs)}
    captions = {n: [caption] for n, (caption, _) in enumerate(pairs)}
    return 100 * np.asarray(Cider().compute_score(references, captions)[1], np.float64)


def ciders(captions: Sequence[str], references: References) -> Array:
    """Each image's."""
    return _ciders(_tokenize(captions, references))


def cider(captions: Sequence[str], references: References) -> float:
    return float(ciders(captions, references).mean())


@dataclass(frozen=True)
class Statistics:
    """A row for each image."""

    bleu: Array  # its length, its closest reference's, then n-grams made and matched for each n
    meteor: Array | None  # None without Java
    rouge_l: Array
    cider: Array

    @classmethod
    def of(cls, captions: Sequence[str], references: References) -> Self:
        pairs = _tokenize(captions, references)
        cooked = [cook_test(caption, cook_refs(own), "closest") for caption, own in pairs]
        return cls(
            np.array([[c["testlen"], c["reflen"], *c["guess"], *c["correct"]] for c in cooked]),
            meteor.statistics(pairs),
            100 * np.array([Rouge().calc_score([caption], own) for caption, own in pairs]),
            _ciders(pairs),
        )

    def __len__(self) -> int:
        return len(self.cider)

    def scores(self, weights: Array) -> dict[str, Array]:
        """weights: [samples, images], how often each sample counts each image → [samples]."""
        scores = _bleu(weights @ self.bleu)
        if self.meteor is not None:
            scores["meteor"] = meteor.score(weights @ self.meteor)
        means = weights / weights.sum(1, keepdims=True)
        return scores | {"rouge_l": means @ self.rouge_l, "cider": means @ self.cider}

    def overall(self) -> dict[str, float | None]:
        scores = self.scores(np.ones((1, len(self))))
        return {name: float(scores[name][0]) if name in scores else None for name in METRICS}


def _bleu(sums: Array) -> dict[str, Array]:
    def ratio(a: Array, b: Array) -> Array:
        return (a + 1e-15) / (b + 1e-9)  # pycocoevalcap's guards against zero

    brevity = np.exp(np.minimum(0, 1 - 1 / ratio(sums[:, 0], sums[:, 1])))
    precisions = ratio(sums[:, 6:], sums[:, 2:6]).cumprod(1)
    return {f"bleu_{n}": 100 * brevity * precisions[:, n - 1] ** (1 / n) for n in (1, 2, 3, 4)}
