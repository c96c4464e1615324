"""Sentences to token ids and back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from raycap.models.words import join_words, split_words

PAD, START, END, UNKNOWN = range(4)
FIRST_WORD = 4
UNWRITTEN = [PAD, START, UNKNOWN]  # never part of a caption


@dataclass(frozen=True)
class Vocabulary:
    words: Sequence[str] = ()  # by id, from FIRST_WORD
    alphanumeric: bool = False

    def grown(self, sentences: Iterable[str], min_count: int) -> Self:
        """With the new words that are common enough. Those it has keep their ids."""
        counts = Counter(word for text in sentences for word in self.split(text))
        new = [word for word, n in counts.items() if n >= min_count and word not in self._ids]
        new.sort(key=lambda word: (-counts[word], word))
        return replace(self, words=[*self.words, *new])

    def split(self, sentence: str) -> list[str]:
        return split_words(sentence, self.alphanumeric)

    def __len__(self) -> int:
        return FIRST_WORD + len(self.words)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: token for token, word in enumerate(self.words, FIRST_WORD)}

    def encode(self, sentence: str) -> list[int]:
        return [*(self._ids.get(word, UNKNOWN) for word in self.split(sentence)), END]

    def encode_batch(self, captions: Sequence[Sequence[str]]) -> Tensor:
        """Each image's captions as [images, most captions, most tokens], filled out with PAD."""
        encoded = [[self.encode(sentence) for sentence in own] for own in captions]
        width = max(map(len, encoded))
        length = max(len(tokens) for own in encoded for tokens in own)
        filled = (own + [[]] * (width - len(own)) for own in encoded)
        return torch.tensor([[t + [PAD] * (length - len(t)) for t in own] for own in filled])

    def spell(self, tokens: Iterable[int]) -> list[str]:
        return [self.words[token - FIRST_WORD] for token in tokens if token >= FIRST_WORD]

    def decode(self, tokens: Iterable[int]) -> str:
        return join_words(self.spell(tokens))
