"""Caption scores from pycocoevalcap's scorers, on the 0–100 scale."""

import logging
import shutil
from collections.abc import Sequence

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

from raycap.pipelines.treebank import treebank

log = logging.getLogger(__name__)

Scores = dict[str, float | None]
_ByImage = dict[int, list[str]]


def _tokenize(
    captions: Sequence[str], references: Sequence[Sequence[str]]
) -> tuple[_ByImage, _ByImage]:
    return (
        {n: [treebank(text) for text in own] for n, own in enumerate(references)},
        {n: [treebank(text)] for n, text in enumerate(captions)},
    )


def cider(captions: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    return 100 * float(Cider().compute_score(*_tokenize(captions, references))[0])


def score_captions(captions: Sequence[str], references: Sequence[Sequence[str]]) -> Scores:
    """Every score, for one caption per image. METEOR is None without Java."""
    pair = _tokenize(captions, references)
    bleu, _ = Bleu(4).compute_score(*pair, verbose=0)
    scores: Scores = {f"bleu_{n}": 100 * value for n, value in enumerate(bleu, 1)}
    if shutil.which("java"):
        scores["meteor"] = 100 * Meteor().compute_score(*pair)[0]
    else:
        log.warning("METEOR is left out because it needs Java. Install a Java runtime to get it.")
        scores["meteor"] = None
    scores["rouge_l"] = 100 * float(Rouge().compute_score(*pair)[0])
    scores["cider"] = cider(captions, references)
    return scores
