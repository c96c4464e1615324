"""The standard protocol of retrieval. A tie counts against the model, and so does NaN."""

from math import inf

import torch
from torch import Tensor

RECALLS = (1, 5, 10)


def ranks(scores: Tensor, relevant: Tensor) -> Tensor:
    """Both [queries, candidates] → the place of each query's best relevant candidate, from 1."""
    best = scores.where(relevant & ~scores.isnan(), -inf).amax(1, keepdim=True)
    return 1 + (~relevant & ~(scores < best)).sum(1)


def retrieval_scores(i2t: Tensor, t2i: Tensor, owners: Tensor) -> dict[str, float]:
    """i2t: [images, sentences]; t2i: [sentences, images]; owners: each sentence's image."""
    relevant, scores = owners == torch.arange(len(i2t))[:, None], {}
    for way, places in (("i2t", ranks(i2t, relevant)), ("t2i", ranks(t2i, relevant.T))):
        for k in RECALLS:
            scores[f"{way}_r{k}"] = 100 * int((places <= k).sum()) / len(places)
        scores[f"{way}_median_rank"] = float(places.double().quantile(0.5))
    return scores
