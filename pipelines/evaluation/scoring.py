"""Everything that can be said of captions and their references, whoever wrote them."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raycap.models.errors import RaycapError
from raycap.pipelines import storage
from raycap.pipelines.data.annotations import MAX_CAPTION
from raycap.pipelines.data.coco import read_results
from raycap.pipelines.data.layout import read_annotations
from raycap.pipelines.evaluation.metrics import FEWEST_IMAGES, Statistics
from raycap.pipelines.evaluation.style import style
from raycap.pipelines.evaluation.uncertainty import intervals, over_groups

log = logging.getLogger(__name__)

GROUPS = 8  # as in the m-GRU paper


def summarise(
    captions: Sequence[str], statistics: Statistics, groups: int | None = None
) -> dict[str, Any]:
    groups = min(GROUPS, len(captions)) if groups is None else groups
    return {
        **statistics.overall(),
        "images": len(captions),
        "intervals": intervals(statistics),
        "group_count": groups,
        "groups": over_groups(statistics, groups),
        "style": style(captions),
    }


def score_results(
    results: str | Path, references: str | Path, groups: int | None = None
) -> dict[str, Any]:
    """Score a COCO results file on the images that it has captions for."""
    captions = read_results(storage.absolute(results))
    by_id, by_name = defaultdict(list), defaultdict(list)
    for annotation in read_annotations(references):
        if annotation.caption.strip():
            by_id[annotation.id or annotation.image].append(annotation.caption)
            by_name[annotation.image].append(annotation.caption)
    known = by_name if captions.keys() <= by_name.keys() else by_id
    for image, caption in captions.items():
        if image not in known:
            raise RaycapError(
                f"{results} has image {image}, which has no caption in {references}. "
                "Check that both are for the same split."
            )
        if max(map(len, [caption, *known[image]])) > MAX_CAPTION:
            raise RaycapError(f"A caption of image {image} is over {MAX_CAPTION:,} characters.")
    if len(captions) < FEWEST_IMAGES:
        raise RaycapError(f"Scoring needs {FEWEST_IMAGES} images; {results} has {len(captions)}.")
    log.info(f"Scoring {len(captions):,} of the references' {len(known):,} images.")
    images = sorted(captions)
    texts = [captions[image] for image in images]
    return summarise(texts, Statistics.of(texts, [known[image] for image in images]), groups)
