"""What every decoder offers: start from image features, then step by one token."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from raycap.models.cells import Layers, Stack, State
from raycap.models.dropout import Dropout
from raycap.models.encoders import Features
from raycap.models.errors import RaycapError

Context = tuple[Tensor, ...]  # each [images, ...]: computed once for all captions and beams


@dataclass(frozen=True)
class DecoderConfig:
    image: Literal["once", "every-step", "attention", "grounded"]  # how the image is read
    layers: Layers
    hidden: int = 512
    embedding: int = 512
    dropout: float = 0.0  # on each layer's output
    image_dropout: float = 0.0

    def __post_init__(self) -> None:
        if min(self.hidden, self.embedding) < 1:
            raise RaycapError("decoder.hidden and decoder.embedding must be at least 1.")
        if not (0 <= self.dropout < 1 and 0 <= self.image_dropout < 1):
            raise RaycapError("A decoder's dropout must be at least 0 and below 1.")
        if self.image == "grounded" and self.embedding != self.hidden:
            raise RaycapError("This decoder needs decoder.embedding to equal decoder.hidden.")


class Rows(NamedTuple):
    """The sentences being stepped, as places in a table with `width` of them per image.

    Sentences that have ended are left out, so no work goes on padding.
    """

    places: Tensor  # [rows]
    width: int

    @property
    def images(self) -> Tensor:
        return self.places // self.width


class Decoder(nn.Module, ABC):
    def __init__(self, config: DecoderConfig, vocabulary_size: int) -> None:
        super().__init__()
        self.config = config
        self.W_s = nn.Embedding(vocabulary_size, config.embedding)
        nn.init.normal_(self.W_s.weight, std=0.3)
        self.stack = Stack(config.layers, config.embedding, config.hidden, config.dropout)
        self.W_d = nn.Linear(config.hidden, vocabulary_size)
        self.image_dropout = Dropout(config.image_dropout)

    @abstractmethod
    def start(self, features: Features) -> tuple[Context, State]:
        """What the steps need of each image, and its state before the start token."""

    @abstractmethod
    def step(
        self, word: Tensor, state: State, context: Context, rows: Rows
    ) -> tuple[Tensor, State]:
        """Take in one `read` word per row. Gives the output for `logits`, and the next state."""

    def embed(self, tokens: Tensor) -> Tensor:
        s: Tensor = self.W_s(tokens)
        return s

    def read(self, tokens: Tensor) -> Tensor:
        """Each token's input to the gates. Most of a batch's words repeat, so do each once."""
        if not tokens.is_cpu:  # where finding the repeats would make the host wait
            return self.stack.project(self.embed(tokens))
        distinct, inverse = tokens.unique(return_inverse=True)
        return F.embedding(inverse, self.stack.project(self.embed(distinct)))

    def logits(self, output: Tensor, context: Context, images: Tensor) -> Tensor:
        """output: [rows, hidden]; images: [rows], whose each row is → [rows, vocabulary]."""
        y: Tensor = self.W_d(output)
        return y

    def set_prior(self, counts: Tensor) -> None:
        """Begin at the tokens' frequencies, which would take the first epoch to learn."""
        self.W_d.bias.data = ((counts + 1) / (counts + 1).sum()).log()

    def inherit(self, parent: "Decoder") -> None:
        """Take the weights of a decoder whose vocabulary is the start of this one's."""
        ours = self.state_dict()
        for name, tensor in parent.state_dict().items():
            ours[name][: len(tensor)] = tensor
