"""What `prepare` tells of a data set's language."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from raycap.models.words import split_words
from raycap.pipelines.data.manifest import Manifest

_COMMON = 5  # times, as most recipes ask of a word


def describe(manifest: Manifest) -> Iterator[str]:
    counts: Counter[str] = Counter()
    lengths: list[int] = []
    for example in manifest.examples:
        for words in map(split_words, example.captions):
            lengths.append(len(words))
            if example.split == "train":
                counts.update(words)
    common = sum(count >= _COMMON for count in counts.values())
    yield f"Vocabulary: {len(counts):,} training words, {common:,} used {_COMMON} times or more."
    least, median, high, most = np.percentile(lengths, [0, 50, 95, 100], method="higher")
    yield f"Caption length: {least} to {most} words, median {median}, 95% up to {high}."
