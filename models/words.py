"""Sentences to words, in any alphabet."""

import re
import unicodedata
from collections.abc import Iterable, Sequence


class _Spaces(dict[int, str]):
    """For `str.translate`: all but letters, digits and joiners becomes a space.

    A regular expression's \\w would cut words at combining marks, such as Hindi's vowels.
    """

    def __missing__(self, code: int) -> str:
        keep = unicodedata.category(chr(code))[0] in "LMN"
        return self.setdefault(code, chr(code) if keep else " ")


_SPACES = _Spaces({ord("'"): "'", ord("’"): "'", ord("-"): "-"})
_ASCII_SPACES = "".join(_SPACES[code] for code in range(128)).encode().ljust(256)
# Scripts that put no space between words: Thai, Lao, Myanmar, Khmer, kana and Han.
# Each of their characters counts as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(r"[^ '-]+(?:['-][^ '-]+)*")
_NEEDLESS_SPACE = re.compile(rf"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")


def split_words(sentence: str, alphanumeric: bool = False) -> list[str]:
    """Lower-cased words. "t-shirt" and "dog's" stay whole, unmarked if `alphanumeric`."""
    if sentence.isascii():  # most are, and a table of bytes is several times quicker
        text = sentence.lower().encode().translate(_ASCII_SPACES).decode()
    else:
        text = space_out(unicodedata.normalize("NFKC", sentence)).lower().translate(_SPACES)
    if "'" not in text and "-" not in text:
        return text.split()
    text = text.replace(" 's ", "'s ")  # Flickr8k ships "a dog 's ball"
    return _WORD.findall(re.sub("['-]", "", text) if alphanumeric else text)


def space_out(sentence: str) -> str:
    return re.sub(f"[{_UNSPACED}]", r" \g<0> ", sentence)


def repeats(words: Sequence[str], length: int) -> bool:
    """Whether some run of `length` words comes twice."""
    runs = [tuple(words[start : start + length]) for start in range(len(words) - length + 1)]
    return len(set(runs)) < len(runs)


def join_words(words: Iterable[str]) -> str:
    """In sentence case."""
    text = _NEEDLESS_SPACE.sub("", " ".join(words))
    return text[:1].title() + text[1:]
