"""The starter is a stored bundle, so these also pin the format and the preprocessing."""

from collections import defaultdict

from raycap.models.bundle import STARTER
from raycap.models.captioner import Captioner
from raycap.pipelines.data.layout import read_annotations
from raycap.pipelines.evaluation.metrics import cider
from raycap.pipelines.evaluation.style import style


def test_it_is_small():
    assert 0 < sum(file.stat().st_size for file in STARTER.iterdir()) <= 25 * 10**6


def test_it_describes_unseen_coco_photos(real_data):
    references = defaultdict(list)
    for annotation in read_annotations(str(real_data / "formats" / "coco")):
        references[annotation.image].append(annotation.caption)
    photos = sorted((real_data / "photos").iterdir())

    captions = [c.text for c in Captioner.load().caption([p.read_bytes() for p in photos])]

    assert cider(captions, [references[photo.name] for photo in photos]) >= 85
    assert (style(captions)["dangling"], style(captions)["repeating"]) == (0, 0)
