"""The tokens that COCO's scorers compare.

pycocoevalcap makes them with Stanford's PTBTokenizer, which needs Java and a writable install,
and moves captions onto the wrong images after an unusual line break. These rules give its
tokens for ordinary captions; tests hold them to it on real ones. Scripts without spaces are
scored by character, where it would take a sentence for one word.
"""

import regex  # its \w, unlike re's, takes in combining marks such as Hindi's vowels

from raycap.models.words import space_out

_TOKEN = regex.compile(
    r"""
      (?:[a-z]\.){2,}(?!\w)                         # u.s.
    | (?:corp|univ|mr|mrs|ms|dr|st|jr|sr|vs|etc|inc|co|mt|ft|ave|blvd|rd|bros)\.
    | (?:can(?=not\b)|gon(?=na\b)|wan(?=na\b)|got(?=ta\b))
    | \w+?(?=n't\b) | n't\b
    | '(?:s|re|ve|ll|d|m|n'?|em|\d0s)(?!\w)
    | [odl]'\w{2,}                                  # o'clock
    | \d+(?:[.,:]\d+)+(?:-\w+)*                     # 1,000 and 10:30
    | [^\W\d]\w*(?:\.[^\W\d]\w*)+                   # example.com
    | </?[a-z]+> | \w{1,2}&\w{1,2}\b                # <unk> and b&w
    | \w+(?:[-/]\w+)*
    | [?!]{2,} | \#[^\W\d]+
    | [^\s\w'"`.?!,:;|“”‘…–—\x00-\x1f\U00010000-\U0010ffff-]  # other marks and emoji are dropped
    """,
    regex.VERBOSE,
)
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}


def treebank(caption: str) -> str:
    """Lower-cased tokens joined by single spaces, with nothing that a scorer takes for a break."""
    tokens = _TOKEN.findall(space_out(caption.replace("&amp;", "&")).lower().replace("’", "'"))
    return " ".join(_BRACKETS.get(token, token) for token in tokens)
