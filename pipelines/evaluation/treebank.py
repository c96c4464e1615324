"""The tokens that COCO's scorers compare.

pycocoevalcap makes them with Stanford's PTBTokenizer, which needs Java and a writable install,
and moves captions onto the wrong images after an unusual line break. These rules give its
tokens for ordinary captions; tests hold them to it on real ones. Scripts without spaces are
scored by character, where it would take a sentence for one word.
"""

import re

from raycap.models.words import space_out

_TOKEN = re.compile(
    r"""
      (?:[a-z]\.){2,}(?!\w)                         # u.s.
    | (?:mr|mrs|ms|dr|st|jr|sr|vs|etc|inc|co|mt|ft|ave|blvd|rd|bros)\.
    | (?:can(?=not\b)|gon(?=na\b)|wan(?=na\b)|got(?=ta\b))
    | \w+?(?=n't\b) | n't\b
    | '(?:s|re|ve|ll|d|m|n'?|em|\d0s)(?!\w)
    | [odl]'\w{2,}                                  # o'clock
    | \d+(?:[.,:]\d+)+(?:-\w+)*                     # 1,000 and 10:30
    | [^\W\d]\w*(?:\.[^\W\d]\w*)+                   # example.com
    | \w+(?:[-/]\w+)*
    | [?!]{2,} | \#[^\W\d]+
    | [^\s\w'"`.?!,:;|“”‘…–—-]                       # other punctuation is dropped
    """,
    re.VERBOSE,
)
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}


def treebank(caption: str) -> str:
    """Lower-cased tokens joined by single spaces, with nothing that a scorer takes for a break."""
    tokens = _TOKEN.findall(space_out(caption).lower().replace("’", "'"))
    return " ".join(_BRACKETS.get(token, token) for token in tokens)
