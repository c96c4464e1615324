"""How captions are drawn from a decoder, and which words may come next."""

from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor

from raycap.models.errors import RaycapError
from raycap.models.vocabulary import END, PAD, UNWRITTEN

MAX_BEAM = 32
MAX_WORDS = 200
# The log-probability of a word that is taken only when there is no other.
_LAST_RESORT = -1e4


@dataclass(frozen=True)
class Decoding:
    beam: int = 3
    length_penalty: float = 0.7  # a caption scores log p / tokens ** length_penalty
    min_words: int = 1
    max_words: int = 40
    no_repeat: int = 0  # no run of this many words comes twice; 0 allows any
    top: int = 1  # captions for each image
    temperature: float = 0.0  # above 0, captions are sampled rather than searched for

    def __post_init__(self) -> None:
        for name, low, high in (
            ("beam", 1, MAX_BEAM),
            ("top", 1, MAX_BEAM),
            ("max_words", 1, MAX_WORDS),
            ("min_words", 1, self.max_words),
            ("no_repeat", 0, MAX_WORDS),
            ("length_penalty", 0, 4),
            ("temperature", 0, 10),
        ):
            if not low <= (value := getattr(self, name)) <= high:
                raise RaycapError(f"{name} must be from {low} to {high}, not {value}.")

    @property
    def width(self) -> int:
        """The sentences kept for each image."""
        return self.top if self.temperature else max(self.beam, self.top)

    def restrict(self, log_p: Tensor, words: Tensor) -> None:
        """Rule out, in log_p [rows, vocabulary], what may not follow words [rows, length]."""
        length, n = words.shape[1], self.no_repeat
        if 0 < n <= length:
            runs = words.unfold(1, n, 1)  # [rows, runs, n]
            begun_again = (runs[..., :-1] == words[:, None, length - n + 1 :]).all(2)
            log_p.scatter_(1, torch.where(begun_again, runs[..., -1], PAD), _LAST_RESORT)
        log_p[:, END].clamp_(min=_LAST_RESORT)
        for token in UNWRITTEN:  # as a list, they would be copied to a GPU at every step
            log_p[:, token] = -inf
        if length < self.min_words:
            log_p[:, END] = -inf
        if length == self.max_words:
            log_p[:, END + 1 :] = -inf
