"""Times feature extraction beside the plain PyTorch script that it replaces."""

import os
import tempfile
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

from raycap.models.backbone import Backbone
from raycap.models.encoders import ENCODERS
from raycap.models.hardware import Hardware
from raycap.models.plain import Photos, best_rate
from raycap.models.timing import seconds
from raycap.pipelines.data.prepare import prepare
from raycap.pipelines.features import extract_features
from raycap.pipelines.recipes import check_choice

_BASELINE_IMAGES = 160  # it has no start-up to spread, so a few give its rate


def bench_features(photos: Sequence[bytes], encoder: str, count: int) -> dict[str, object]:
    """The whole stage on an empty store: starting Ray and its actors, the PCA, and writing."""
    check_choice("encoder", encoder, ENCODERS)
    files, device = list(islice(cycle(photos), count)), Hardware.detect().device
    cnn = Backbone(encoder).load().to(device)
    sample = Photos(cnn, files[:_BASELINE_IMAGES], bytes)
    plain = best_rate(lambda batch: cnn(batch.to(device)).cpu(), sample, device)
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.dict(os.environ, RAYCAP_STORAGE=f"{scratch}/storage"),
    ):
        (data := Path(scratch, "data")).mkdir()
        for n, file in enumerate(files):  # a trailing number makes each copy a new image
            (data / f"{n}.jpg").write_bytes(file + str(n).encode())
        (data / "captions.txt").write_text("".join(f"{n}.jpg#0\ta\n" for n in range(count)))
        ours = count / seconds(lambda: extract_features(prepare(data), encoder))
    return {"images": count, "per_second": ours, "plain_per_second": plain, "ratio": ours / plain}
