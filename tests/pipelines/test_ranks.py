from math import isnan, nan
from statistics import median

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raycap.pipelines.evaluation.ranks import retrieval_scores


def place(scores, wanted):
    """By sorting, with wrong answers ahead of right ones wherever that is in doubt."""

    def key(n):
        doubtful = -1 if n in wanted else 9
        return -(doubtful if isnan(scores[n]) else scores[n]), n in wanted

    return min(sorted(range(len(scores)), key=key).index(n) for n in wanted) + 1


@given(st.lists(st.integers(1, 5), min_size=1, max_size=14), st.randoms(use_true_random=True))
def test_the_metrics_equal_brute_force(counts, random):
    owners = [image for image, count in enumerate(counts) for _ in range(count)]
    values = [0.0, 1.0, 2.0, 3.0] * 3 + [nan]
    i2t = [random.choices(values, k=len(owners)) for _ in counts]
    t2i = [random.choices(values, k=len(counts)) for _ in owners]
    places = {
        "i2t": [
            place(row, [n for n, o in enumerate(owners) if o == i]) for i, row in enumerate(i2t)
        ],
        "t2i": [place(row, [owner]) for owner, row in zip(owners, t2i, strict=True)],
    }
    expected = {f"{way}_median_rank": median(own) for way, own in places.items()}
    for way, own in places.items():
        expected |= {f"{way}_r{k}": 100 * sum(p <= k for p in own) / len(own) for k in (1, 5, 10)}
    assert retrieval_scores(*map(torch.tensor, (i2t, t2i, owners))) == pytest.approx(expected)


def test_a_model_that_ties_everything_finds_nothing():
    scores = retrieval_scores(torch.zeros(20, 100), torch.zeros(100, 20), torch.arange(100) // 5)
    assert (scores["i2t_r10"], scores["i2t_median_rank"], scores["t2i_median_rank"]) == (0, 96, 20)
