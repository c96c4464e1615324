"""A last choice about a trained model's decoding."""

from collections.abc import Sequence

from raycap.models.bundle import Bundle
from raycap.pipelines.data.manifest import Example
from raycap.pipelines.evaluation.evaluate import cider_on

_AFFORDABLE = 0.5  # CIDEr


def polished(bundle: Bundle, validation: Sequence[Example]) -> Bundle:
    """A ban on repeating three words becomes one on two, where that costs next to nothing.

    It mends "a bowl of soup in a bowl", but some data needs "a red circle and a red square".
    """
    if bundle.decoding.no_repeat != 3:
        return bundle
    strict = bundle.decoded_with(no_repeat=2)
    cost = cider_on(bundle, validation) - cider_on(strict, validation)
    return strict if cost < _AFFORDABLE else bundle
