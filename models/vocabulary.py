"""Sentences to token ids and back."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

PAD, START, END, UNKNOWN = range(4)
FIRST_WORD = 4


class _Spaces(dict[int, str]):
    """For `str.translate`: all but letters, digits and joiners becomes a space.

    A regular expression's \\w would cut words at combining marks, such as Hindi's vowels.
    """

    def __missing__(self, code: int) -> str:
        keep = unicodedata.category(chr(code))[0] in "LMN"
        return self.setdefault(code, chr(code) if keep else " ")


_SPACES = _Spaces({ord("'"): "'", ord("’"): "'", ord("-"): "-"})
_WORD = re.compile(r"[^ '-]+(?:['-][^ '-]+)*")


def split_words(sentence: str, alphanumeric: bool = False) -> list[str]:
    """Lower-cased words. "t-shirt" and "dog's" stay whole, unmarked if `alphanumeric`."""
    text = unicodedata.normalize("NFKC", sentence).lower().translate(_SPACES)
    text = text.replace(" 's ", "'s ")  # Flickr8k ships "a dog 's ball"
    return _WORD.findall(re.sub("['-]", "", text) if alphanumeric else text)


@dataclass(frozen=True)
class Vocabulary:
    words: Sequence[str]  # by id, from FIRST_WORD
    alphanumeric: bool = False

    @classmethod
    def build(cls, sentences: Iterable[str], min_count: int, alphanumeric: bool = False) -> Self:
        counts = Counter(word for text in sentences for word in split_words(text, alphanumeric))
        common = [word for word, count in counts.items() if count >= min_count]
        return cls(sorted(common, key=lambda word: (-counts[word], word)), alphanumeric)

    def __len__(self) -> int:
        return FIRST_WORD + len(self.words)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: token for token, word in enumerate(self.words, FIRST_WORD)}

    def encode(self, sentence: str) -> list[int]:
        words = split_words(sentence, self.alphanumeric)
        return [*(self._ids.get(word, UNKNOWN) for word in words), END]

    def encode_batch(self, captions: Sequence[Sequence[str]]) -> Tensor:
        """Each image's captions as [images, most captions, most tokens], filled out with PAD."""
        encoded = [[self.encode(sentence) for sentence in own] for own in captions]
        width = max(map(len, encoded))
        length = max(len(tokens) for own in encoded for tokens in own)
        filled = (own + [[]] * (width - len(own)) for own in encoded)
        return torch.tensor([[t + [PAD] * (length - len(t)) for t in own] for own in filled])

    def decode(self, tokens: Iterable[int]) -> str:
        text = " ".join(self.words[token - FIRST_WORD] for token in tokens if token >= FIRST_WORD)
        return text[:1].upper() + text[1:]
