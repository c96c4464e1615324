"""The retrieval head: images and sentences as vectors whose dot product tells how well they match.

Each side is mapped into the text tower's space, and then onto that space's main axes. A vector's
last number is a penalty for hubs, the candidates that are near to nearly every query.
"""

from math import log

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raycap.models import text
from raycap.models.basis import main_axes

SIZE = 384
SHARPNESS = 30  # turns a cosine into a logit
_REMEMBERED = 2560  # clusters of training images or captions, which stand for the queries to come
_INT8 = 127


class Adapter(nn.Module):
    """Into the text tower's space. A vector that is `there` already is only corrected."""

    def __init__(self, inputs: int, there: bool) -> None:
        super().__init__()
        self.there, hidden = there, 128 if there else 512
        self.dropout = nn.Dropout(0.3)
        self.up, self.down = nn.Linear(inputs, hidden), nn.Linear(hidden, text.SIZE)
        if there:
            nn.init.zeros_(self.down.weight)
            nn.init.zeros_(self.down.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = F.rms_norm(x.float(), x.shape[1:])
        y = self.down(F.gelu(self.up(self.dropout(x))))
        return F.normalize(x + y if self.there else y)


class RetrievalHead(nn.Module):
    text_mean: Tensor
    axes: Tensor
    known_images: Tensor
    known_sentences: Tensor
    hub_weight: Tensor

    def __init__(self, encoder: str, vector_size: int) -> None:
        super().__init__()
        self.image = Adapter(vector_size, there=encoder == text.ENCODER)
        self.text = Adapter(text.SIZE, there=True)
        self.register_buffer("text_mean", torch.zeros(text.SIZE))
        self.register_buffer("axes", torch.eye(text.SIZE, SIZE - 1))
        for name in ("known_images", "known_sentences"):
            self.register_buffer(name, torch.zeros(_REMEMBERED, SIZE - 1, dtype=torch.int8))
        self.register_buffer("hub_weight", torch.zeros(()))
        self.eval()

    def forward(self, images: Tensor, sentences: Tensor) -> tuple[Tensor, Tensor]:
        """The CNN's and the text tower's vectors, in one space."""
        return self.image(images), self.text(sentences - self.text_mean)

    @torch.no_grad()
    def remember(self, images: Tensor, sentences: Tensor) -> None:
        """Take the axes, and the queries that hubs are told by, from the training data."""
        sides = self(images, sentences)
        spread = torch.stack([side.T @ side / len(side) for side in sides]).sum(0)
        self.axes.copy_(main_axes(spread, SIZE - 1)[1])
        for known, side in zip((self.known_images, self.known_sentences), sides, strict=True):
            centres = _centres(F.normalize(side @ self.axes))
            known.zero_()[: len(centres)] = (centres * _INT8).round()

    @torch.no_grad()
    def embed_images(self, vectors: Tensor) -> Tensor:
        """[images, the CNN's vector] → [images, SIZE]."""
        return self.with_penalty(F.normalize(self.image(vectors) @ self.axes), self.known_sentences)

    @torch.no_grad()
    def embed_sentences(self, vectors: Tensor) -> Tensor:
        """[sentences, the text tower's vector] → [sentences, SIZE]."""
        adapted = self.text(vectors - self.text_mean)
        return self.with_penalty(F.normalize(adapted @ self.axes), self.known_images)

    def with_penalty(self, vectors: Tensor, queries: Tensor) -> Tensor:
        """A soft maximum of each vector's cosines to the known `queries` tells a hub."""
        logits = vectors @ queries.float().T * (SHARPNESS / _INT8)
        nearness = (logits.logsumexp(1, keepdim=True) - log(len(queries))) / SHARPNESS
        return torch.cat([vectors, -self.hub_weight * nearness], 1)


def _centres(vectors: Tensor) -> Tensor:
    """As many as are remembered, by two rounds of k-means."""
    centres = vectors[torch.randperm(len(vectors))[:_REMEMBERED]]
    for _ in range(2):
        nearest = torch.cat([(some @ centres.T).argmax(1) for some in vectors.split(4096)])
        centres = F.normalize(torch.zeros_like(centres).index_add(0, nearest, vectors))
    return centres


def as_query(embedded: Tensor, across: bool = True) -> Tensor:
    """The hub penalty only counts `across` kinds. Within one, the product is a plain cosine."""
    return F.pad(embedded[..., :-1], (0, 1), value=float(across))
