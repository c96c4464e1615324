"""Times captioning beside plain PyTorch, with nothing but `models/` and no network."""

import platform
import time
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import torch
from torch.utils.flop_counter import FlopCounterMode

from raycap.models import int8
from raycap.models.bundle import STARTER, Bundle
from raycap.models.captioner import BATCH, Captioner
from raycap.models.encoders import Encoder, random_cnn
from raycap.models.fusion import FeatureMaps
from raycap.models.hardware import Hardware
from raycap.models.images import SIDE
from raycap.models.pictures import clouds, enlarged
from raycap.models.plain import Photos, PlainCaptioner, best_rate

_MATRIX = {"cpu": 2048, "cuda": 8192}
LONE_CALLS = 15


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def lone_seconds(
    caption: Callable[[bytes], object], plain: PlainCaptioner, files: Sequence[bytes]
) -> tuple[float, float]:
    """The median for one file at a time: ours, and the baseline's."""
    some = islice(cycle(files), LONE_CALLS)
    pairs = [[seconds(partial(f, file)) for f in (caption, plain.one)] for file in some]
    ours, theirs = map(median, zip(*pairs, strict=True))
    return ours, theirs


def describe(hardware: Hardware) -> str:
    if hardware.device.type == "cuda":
        name = torch.cuda.get_device_name()
    else:
        info = Path("/proc/cpuinfo")
        lines = info.read_text().splitlines() if info.exists() else []
        names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
        name = next(names, platform.machine())
    return f"{name}, {torch.get_num_threads()} cores, {hardware.precisions}"


def peak_operations(hardware: Hardware) -> float:
    """In a second, of the best of a few large matrix products."""
    side = _MATRIX[hardware.device.type]
    matrix = torch.randint(8, (side, side), device=hardware.device).to(hardware.dtype)
    product = int8.product(matrix) if hardware.int8 else partial(torch.mm, matrix, matrix)
    return 2 * side**3 / min(seconds(product) for _ in range(8))


def ceiling(hardware: Hardware, encoder: str) -> float:
    """Images a second, were the machine to do only the CNN's arithmetic, at its fastest."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        FeatureMaps(random_cnn(encoder))(torch.empty(1, 3, SIDE, SIDE))
    return peak_operations(hardware) / float(counter.get_total_flops())


def main(files: Sequence[bytes], count: int) -> None:
    hardware, bundle = Hardware.detect(), Bundle.load(STARTER)
    name, files = bundle.backbone.name, list(islice(cycle(files), count))
    # Random features would never end a sentence, so both sides are held to a usual length.
    bundle, cnn = bundle.decoded_with(min_words=12, max_words=12), random_cnn(name)
    ours = Captioner(bundle, Encoder(name, deepcopy(cnn), hardware, bundle.backbone.calibration()))
    plain = PlainCaptioner(bundle, cnn, hardware.device)
    print(describe(hardware))

    lone, plain_lone = lone_seconds(lambda file: ours.caption([file]), plain, files)
    print(f"One image: raycap {1000 * lone:,.1f} ms, plain PyTorch {1000 * plain_lone:,.1f}")
    ours.caption(files[: 2 * BATCH + count % BATCH])
    rate = count / seconds(lambda: ours.caption(files))
    baseline = best_rate(plain, Photos(cnn, files, bytes), hardware.device)
    print(f"{count:,} images: raycap {rate:,.1f} a second, plain PyTorch {baseline:,.1f}")
    share = rate / ceiling(hardware, name)
    print(f"{rate / baseline:.2f} times as fast, {share:.0%} of the ceiling")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="?", type=Path, help="a folder of .jpg files")
    parser.add_argument("--count", type=int, default=32768 if torch.cuda.is_available() else 320)
    parser.add_argument("--megapixels", type=float, help="enlarge 16 of the photos to this")
    given = parser.parse_args()
    photos = (
        list(map(Path.read_bytes, sorted(given.photos.glob("*.jpg"))))
        if given.photos
        else clouds(min(given.count, 32))
    )
    if given.megapixels:
        photos = [enlarged(photo, given.megapixels) for photo in photos[:16]]
    main(photos, given.count)
