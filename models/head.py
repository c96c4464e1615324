"""The retrieval head: images and sentences as vectors whose dot product tells how well they match.

It starts as the main axes of the text tower's space, and learns from there. A vector's last
number is a penalty for hubs, the candidates that are near to nearly every query.
"""

from math import log

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raycap.models import text
from raycap.models.basis import main_axes

SIZE = 384
SHARPNESS = 60  # turns a cosine into a logit
# Clusters of training images and of their captions, which stand for the queries to come.
_KNOWN_IMAGES, _KNOWN_SENTENCES = 2560, 4096
_INT8 = 127


class Adapter(nn.Module):
    """Linear for a vector that is in the text tower's space already, and deeper for another."""

    offset: Tensor

    def __init__(self, inputs: int, hidden: int = 0) -> None:
        super().__init__()
        self.register_buffer("offset", torch.zeros(inputs))
        self.dropout = nn.Dropout(0.4 if hidden else 0.2)
        self.deeper = nn.Sequential(*(nn.Linear(inputs, hidden), nn.GELU()) if hidden else ())
        self.out = nn.Linear(hidden or inputs, SIZE - 1)

    def forward(self, x: Tensor) -> Tensor:
        x = F.rms_norm(x.float() + self.offset, x.shape[1:])
        return F.normalize(self.out(self.deeper(self.dropout(x))))


class RetrievalHead(nn.Module):
    known_images: Tensor
    known_sentences: Tensor
    hub_weight: Tensor

    def __init__(self, encoder: str, vector_size: int) -> None:
        super().__init__()
        self.one_space = encoder == text.ENCODER
        self.image = Adapter(vector_size, 0 if self.one_space else 512)
        self.text = Adapter(text.SIZE)
        for name, rows in (("known_images", _KNOWN_IMAGES), ("known_sentences", _KNOWN_SENTENCES)):
            self.register_buffer(name, torch.zeros(rows, SIZE - 1, dtype=torch.int8))
        self.register_buffer("hub_weight", torch.zeros(()))
        self.eval()

    def forward(self, images: Tensor, sentences: Tensor) -> tuple[Tensor, Tensor]:
        """The CNN's and the text tower's vectors, in one space."""
        return self.image(images), self.text(sentences)

    @torch.no_grad()
    def begin(self, images: Tensor, sentences: Tensor, image_mean: Tensor) -> None:
        """Start from CLIP's own cosines. They need the mean that the basis took off the images."""
        sides = {self.text: sentences}
        if self.one_space:
            sides[self.image] = F.normalize(images + self.image.offset.copy_(image_mean))
        else:
            self.text.offset.copy_(-sentences.mean(0))
        spread = torch.stack([side.T @ side / len(side) for side in sides.values()]).sum(0)
        axes = main_axes(spread, SIZE - 1)[1]
        for adapter in sides:
            adapter.out.weight.copy_(axes.T)
            adapter.out.bias.zero_()

    @torch.no_grad()
    def remember(self, images: Tensor, sentences: Tensor) -> None:
        """Take the queries that hubs are told by from the training data."""
        sides = self(images, sentences)
        for known, side in zip((self.known_images, self.known_sentences), sides, strict=True):
            centres = _centres(side, len(known))
            known.zero_()[: len(centres)] = (centres * _INT8).round()

    @torch.no_grad()
    def embed_images(self, vectors: Tensor) -> Tensor:
        """[images, the CNN's vector] → [images, SIZE]."""
        return self.with_penalty(self.image(vectors), self.known_sentences)

    @torch.no_grad()
    def embed_sentences(self, vectors: Tensor) -> Tensor:
        """[sentences, the text tower's vector] → [sentences, SIZE]."""
        return self.with_penalty(self.text(vectors), self.known_images)

    def with_penalty(self, vectors: Tensor, queries: Tensor) -> Tensor:
        """A soft maximum of each vector's cosines to the known `queries` tells a hub."""
        logits = vectors @ queries.float().T * (SHARPNESS / _INT8)
        nearness = (logits.logsumexp(1, keepdim=True) - log(len(queries))) / SHARPNESS
        return torch.cat([vectors, -self.hub_weight * nearness], 1)


def _centres(vectors: Tensor, count: int) -> Tensor:
    """By two rounds of k-means."""
    centres = vectors[torch.randperm(len(vectors))[:count]]
    for _ in range(2):
        nearest = torch.cat([(some @ centres.T).argmax(1) for some in vectors.split(4096)])
        centres = F.normalize(torch.zeros_like(centres).index_add(0, nearest, vectors))
    return centres


def as_query(embedded: Tensor, across: bool = True) -> Tensor:
    """The hub penalty only counts `across` kinds. Within one, the product is a plain cosine."""
    return F.pad(embedded[..., :-1], (0, 1), value=float(across))
