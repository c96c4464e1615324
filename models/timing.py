"""Times captioning beside plain PyTorch, with nothing but `models/`: no network and no photos.

python -m raycap.models.timing [IMAGES]
"""

import platform
import sys
import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from raycap.models.bundle import STARTER, Bundle
from raycap.models.captioner import Captioner
from raycap.models.clouds import clouds
from raycap.models.encoders import Encoder, random_cnn
from raycap.models.fusion import FeatureMaps
from raycap.models.hardware import Hardware
from raycap.models.images import SIDE
from raycap.models.plain import Photos, PlainCaptioner, best_rate

_MATRIX = {"cpu": 2048, "cuda": 8192}


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def describe(hardware: Hardware) -> str:
    if hardware.device.type == "cuda":
        name = torch.cuda.get_device_name()
    else:
        info = Path("/proc/cpuinfo")
        lines = info.read_text().splitlines() if info.exists() else []
        names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
        name = next(names, platform.machine())
    return f"{name}, {torch.get_num_threads()} cores, {hardware.precisions}"


def peak_operations(hardware: Hardware, dtype: torch.dtype) -> float:
    """In a second, of the best of a few large matrix products."""
    side = _MATRIX[hardware.device.type]
    matrix = torch.randint(8, (side, side), device=hardware.device).to(dtype)
    product = partial(torch._int_mm if dtype == torch.int8 else torch.mm, matrix, matrix)
    return 2 * side**3 / min(seconds(product) for _ in range(8))


def ceiling(hardware: Hardware, encoder: str) -> float:
    """Images a second, were the machine to do only the CNN's arithmetic, at its fastest."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        FeatureMaps(random_cnn(encoder))(torch.empty(1, 3, SIDE, SIDE))
    dtype = torch.int8 if hardware.int8 else hardware.dtype
    return peak_operations(hardware, dtype) / float(counter.get_total_flops())


def main(count: int) -> None:
    hardware, bundle = Hardware.detect(), Bundle.load(STARTER)
    name, files = bundle.backbone.name, list(islice(cycle(clouds(32)), count))
    # Random features would never end a sentence, so both sides are held to a usual length.
    bundle, cnn = bundle.decoded_with(min_words=12, max_words=12), random_cnn(name)
    ours = Captioner(bundle, Encoder(name, deepcopy(cnn), hardware, bundle.backbone.calibration()))
    ours.caption(files[:256])
    rate = count / seconds(lambda: ours.caption(files))
    plain = PlainCaptioner(bundle, cnn, hardware.device)
    baseline = best_rate(plain, Photos(cnn, files, bytes), hardware.device)
    print(describe(hardware))
    print(f"raycap {rate:,.1f} images a second, plain PyTorch {baseline:,.1f}")
    print(
        f"{rate / baseline:.2f} times as fast, {rate / ceiling(hardware, name):.0%} of the ceiling"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 8192)
