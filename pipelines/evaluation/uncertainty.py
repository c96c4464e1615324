"""How far a score would move on other images."""

from collections.abc import Iterable, Iterator

import numpy as np

from raycap.models.errors import RaycapError
from raycap.pipelines.evaluation.metrics import Array, Statistics

_RESAMPLES, _AT_ONCE = 1000, 50


def _resamples(images: int) -> Iterator[Array]:
    """The same ones at every call, so that two models are resampled alike."""
    rng = np.random.default_rng(0)
    for _ in range(_RESAMPLES // _AT_ONCE):
        drawn = rng.integers(images, size=(_AT_ONCE, images))
        yield np.array([np.bincount(row, minlength=images) for row in drawn], np.float64)


def _scores(statistics: Statistics, weights: Iterable[Array]) -> dict[str, Array]:
    parts = list(map(statistics.scores, weights))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def intervals(statistics: Statistics, minus: Statistics | None = None) -> dict[str, list[float]]:
    """95% bootstrap intervals of each score, or of its lead over `minus` on the same images."""
    scores = _scores(statistics, _resamples(len(statistics)))
    if minus is not None:
        theirs = _scores(minus, _resamples(len(minus)))
        scores = {name: scores[name] - theirs[name] for name in scores if name in theirs}
    return {name: np.percentile(values, [2.5, 97.5]).tolist() for name, values in scores.items()}


def check_groups(groups: int, images: int) -> None:
    if not 2 <= groups <= images:
        raise RaycapError(f"{images:,} images make from 2 to {images:,} groups, not {groups}.")


def over_groups(statistics: Statistics, groups: int) -> dict[str, dict[str, float]]:
    """Mean and sample deviation over disjoint, random groups, as in the m-GRU paper's Table 6."""
    check_groups(groups, len(statistics))
    group = np.random.default_rng(0).permutation(len(statistics)) % groups
    scores = _scores(statistics, ((group[None] == n).astype(np.float64) for n in range(groups)))
    return {
        name: {"mean": float(values.mean()), "std": float(values.std(ddof=1))}
        for name, values in scores.items()
    }
