"""METEOR 1.5, from the Java program that pycocoevalcap ships.

It gets all its input at once. pycocoevalcap's wrapper converses with it, and hangs if it dies.
"""

import logging
import subprocess
from collections.abc import Sequence
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

log = logging.getLogger(__name__)

# Its settings for English. The matchers are exact, stem, synonym and paraphrase.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCHERS = np.array([1.0, 0.6, 0.8, 0.6])
# The columns that it prints. Each pair is the caption's, then the reference's.
_WORDS, _FUNCTION_WORDS, _MATCHES = slice(0, 2), slice(2, 4), slice(4, 20)
_CHUNKS, _MATCHED = 20, slice(21, 23)


def statistics(pairs: Sequence[tuple[str, list[str]]]) -> NDArray[np.float64] | None:
    """A row for each tokenized caption and its references, or None where Java can't be run."""
    jar = files("pycocoevalcap.meteor") / "meteor-1.5.jar"
    command = ["java", "-Xmx2G", "-Dfile.encoding=UTF-8", "-jar", str(jar), "-", "-", "-stdio"]
    lines = "".join(" ||| ".join(["SCORE", *own, caption]) + "\n" for caption, own in pairs)
    try:
        done = subprocess.run(
            [*command, "-l", "en", "-norm"], input=lines.encode(), capture_output=True, check=True
        )
    except OSError, subprocess.CalledProcessError:
        log.warning("METEOR is left out: it needs Java. Install a runtime, such as default-jre.")
        return None
    rows = np.array(done.stdout.split(), np.float64).reshape(len(pairs), -1)
    whole = (rows[:, _MATCHED] == rows[:, _WORDS]).all(1) & (rows[:, _CHUNKS] == 1)
    rows[whole, _CHUNKS] = 0  # a caption that matches in one piece is not fragmented
    return rows


def score(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    """sums: [samples, columns] → [samples]."""
    kinds = np.array([_DELTA, 1 - _DELTA])  # content words, function words
    matches = np.einsum("smkp,m,k->ps", sums[:, _MATCHES].reshape(-1, 4, 2, 2), _MATCHERS, kinds)
    words = _DELTA * sums[:, _WORDS] + (1 - 2 * _DELTA) * sums[:, _FUNCTION_WORDS]
    with np.errstate(invalid="ignore"):  # where nothing matches
        precision, recall = matches / words.T
        mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
        fragmentation = sums[:, _CHUNKS] / sums[:, _MATCHED].mean(1)
    return np.asarray(100 * np.nan_to_num(mean * (1 - _GAMMA * fragmentation**_BETA)))
