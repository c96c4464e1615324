"""Which version is the champion: the contest, promotion by hand, and rollback."""

import json
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from raycap.models.bundle import Bundle
from raycap.models.errors import RaycapError
from raycap.pipelines import registry, settings
from raycap.pipelines.data.manifest import Example, data_fingerprint
from raycap.pipelines.evaluation.evaluate import cider_on, unseen_by
from raycap.pipelines.evaluation.metrics import FEWEST_IMAGES
from raycap.pipelines.lease import lease
from raycap.pipelines.registry import CHAMPION, Version, champion
from raycap.pipelines.tracking import client

log = logging.getLogger(__name__)

_MOST_REMEMBERED = 200  # former champions: MLflow limits a tag's length


def challenge(version: Version, validation: Sequence[Example]) -> None:
    """Promote `version` if it beats the champion on the same images, which neither trained on.

    A version challenges once, so running a finished job again doesn't undo a rollback.
    """
    if "challenged" in version.tags:
        return
    with _title(version.name) as still_ours:
        holder = champion(version.name)
        if holder is None or (holder != version and _beats(version, holder, validation)):
            still_ours()
            _crown(version, holder)
        version.set_tag("challenged", holder or "nobody")


def _title(name: str) -> AbstractContextManager[Callable[[], None]]:
    """MLflow can't move an alias only if it hasn't moved, so jobs take turns through storage."""
    registry.check_name(name)
    return lease(settings.stored("locks", f"champion-{name}"), wait=True)


def _beats(version: Version, holder: Version, validation: Sequence[Example]) -> bool:
    new, old = version.bundle(), holder.bundle()
    unseen = unseen_by([new, old], validation)
    if len(unseen) < FEWEST_IMAGES:
        log.warning(
            f"{holder} stays champion: it trained on these validation images, so they can't "
            f"compare the two. `raycap promote {version}` overrides that."
        )
        return False
    ours, theirs = _score(version, new, unseen), _score(holder, old, unseen)
    log.info(
        f"On the same {len(unseen):,} validation images, {version} scores CIDEr {ours:.1f} "
        f"and the champion, {holder}, {theirs:.1f}."
    )
    return ours > theirs


def _score(version: Version, bundle: Bundle, examples: Sequence[Example]) -> float:
    """Kept under the data's fingerprint, so that a score is never taken for one on other data."""
    tag = f"val_cider.{data_fingerprint(examples)}"
    if tag in version.tags:
        return float(version.tags[tag])
    score = cider_on(bundle, examples)
    version.set_tag(tag, score)
    return score


def promote(version: Version) -> None:
    version.bundle()  # one that can't be loaded must not become the champion
    with _title(version.name):
        if (holder := champion(version.name)) != version:
            _crown(version, holder)


def rollback(name: str) -> Version:
    """Give the title back to the champion before this one."""
    with _title(name):
        holder = champion(name)
        others = {v.number: v for v in registry.list_versions(name) if v != holder}
        former = _former(name)
        while former and former[-1] not in others:  # deleted since
            former.pop()
        if not former:
            raise RaycapError(f"{name} has no earlier champion. `raycap promote` sets any version.")
        version = others[former.pop()]
        _set_alias(version)
        _set_former(name, former)
    return version


def _crown(version: Version, holder: Version | None) -> None:
    if holder:
        _set_former(version.name, [*_former(version.name), holder.number])
    _set_alias(version)


def _set_alias(version: Version) -> None:
    client().set_registered_model_alias(version.name, CHAMPION, str(version.number))
    log.info("%s is now the champion.", version)


def _former(name: str) -> list[int]:
    model = registry.registered_model(name)
    return list(json.loads(model.tags.get("former_champions", "[]"))) if model else []


def _set_former(name: str, numbers: list[int]) -> None:
    value = json.dumps(numbers[-_MOST_REMEMBERED:])
    client().set_registered_model_tag(name, "former_champions", value)
