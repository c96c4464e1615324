"""Measures the default CNN for int8, as `python -m raycap.jobs.calibrate PHOTOS`."""

import sys
from itertools import islice

from safetensors.torch import save

from raycap.models import fusion, int8
from raycap.models.backbone import Backbone
from raycap.models.encoders import normalise
from raycap.pipelines.columns import pixels_of
from raycap.pipelines.entries import in_blocks, load
from raycap.pipelines.offline.inputs import Inputs

_PHOTOS = 384


def calibrate(backbone: Backbone, photos: str) -> None:
    cnn = backbone.load().requires_grad_(False)
    maps = fusion.traced(cnn)
    fusion.fuse(maps)
    blocks = in_blocks(islice(Inputs([photos]), _PHOTOS), 4)
    statistics = int8.measure(maps, (normalise(cnn, pixels_of(load(block))) for block in blocks))
    backbone.calibration_file.write_bytes(save({name: s.half() for name, s in statistics.items()}))


if __name__ == "__main__":
    calibrate(Backbone("clip-resnet50"), sys.argv[1])
